# Arguments of Lightning's Trainer. Add any other with +trainer.NAME=VALUE.
accelerator: auto
devices: 1
num_nodes: 1
strategy: auto
rank_timeout: 900 # Stoker's own: the seconds after which a rank gives up on another that hangs
precision: 32-true # auto: mixed, where the device has instructions for it
max_epochs: 10
max_steps: -1
limit_train_batches: null
limit_val_batches: null
limit_test_batches: null
limit_predict_batches: null
check_val_every_n_epoch: 1
val_check_interval: null
accumulate_grad_batches: 1
gradient_clip_val: null
gradient_clip_algorithm: null
deterministic: null
log_every_n_steps: 10
num_sanity_val_steps: 0
enable_progress_bar: true
enable_model_summary: false

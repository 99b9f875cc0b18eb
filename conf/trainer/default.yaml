# Arguments of Lightning's Trainer. Add any other with +trainer.NAME=VALUE.
accelerator: auto # or cpu, cuda
devices: 1 # on each node; each gets a process, called a rank
num_nodes: 1 # the number of machines
strategy: auto # DDP where there are several ranks
rank_timeout: 900 # Stoker's own: the seconds after which a rank gives up on another that hangs
precision: 32-true # auto: mixed, where the device has instructions for it
compile: false # Stoker's own: true, or a mode such as max-autotune, runs the training step through torch.compile
max_epochs: 10 # each data set sets its own
max_steps: -1 # stop after this many optimiser steps; -1 is no limit
limit_train_batches: null # a number of batches, or a share of the epoch; likewise the next three
limit_val_batches: null
limit_test_batches: null
limit_predict_batches: null
check_val_every_n_epoch: 1 # validate after every so many epochs
val_check_interval: null # or within an epoch, after this number or share of its batches
accumulate_grad_batches: 1 # batches for each optimiser step
gradient_clip_val: null # the limit for gradients
gradient_clip_algorithm: null # norm when unset, or value
deterministic: null # true asks for deterministic GPU kernels
log_every_n_steps: 10 # how often train/loss is logged
num_sanity_val_steps: 0 # validation batches to try before training
enable_progress_bar: true # false hides the bar
enable_model_summary: false # true prints the model's layers

seed: 0
resume: null
ckpt: null
plugins: []
objective: null
cache:
  dir: null
  max_gb: 50
  remote: false
task:
  name: train
  _target_: stoker.tasks.train.Train
  checkpoint_every_n_steps: null
  checkpoint_every_minutes: 10
trainer:
  accelerator: cpu
  devices: 1
  num_nodes: 1
  strategy: auto
  rank_timeout: 900
  precision: 32-true
  max_epochs: 10
  max_steps: 2
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  limit_predict_batches: null
  check_val_every_n_epoch: 1
  val_check_interval: null
  accumulate_grad_batches: 1
  gradient_clip_val: 5
  gradient_clip_algorithm: null
  deterministic: null
  log_every_n_steps: 10
  num_sanity_val_steps: 0
  enable_progress_bar: true
  enable_model_summary: false
logger:
  _target_: stoker.CsvLogger
loader:
  batch_size: 32
  order: shuffle
  last_batch: keep
  num_workers: auto
  mode: auto
  start_method: null
  on_error: raise
  max_bad_fraction: 0.05
  timeout: 300
model:
  _target_: stoker.models.sequential.LSTM
  steps: every
  hidden_size: 2
  layers: 1
  dropout: 0.1
  class_balance: 0
  optimizer:
    _target_: torch.optim.Adam
    lr: 0.005
  scheduler: null
dataset:
  name: sequential
  _target_: stoker.datamodules.sequential.Sequential
  root: null
  fields:
    data: null
    labels: null
    seq: null
  target: classes
  allow_nan: false
  val_fraction: null
  transforms:
    train:
      pad:
        side: left
        length: batch
      standardize: {}
    eval:
      pad:
        side: left
        length: batch
      standardize: {}

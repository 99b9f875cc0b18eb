seed: 0
resume: null
ckpt: null
plugins:
- tests.released.plugin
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
  max_steps: 4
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
logger:
  _target_: stoker.CsvLogger
loader:
  batch_size: 6
  order: shuffle
  last_batch: keep
  num_workers: auto
  mode: auto
  start_method: null
  on_error: raise
  max_bad_fraction: 0.05
  timeout: 300
dataset:
  name: shapes
  _target_: tests.released.plugin.ShapeData
  root: null
  count: 22
  classes: 2
  bad: []
  val_fraction: 0.2
  transforms:
    train:
      random_crop:
        size: 6
      hflip:
        p: 0.5
      released_draw: {}
      released_global_draw: {}
      batch_draw:
        _name_: released_draw
        key: batch_draw
        _stage_: batch
      normalize:
        mean: 128
        std: 64
    eval:
      center_crop:
        size: 6
      normalize:
        mean: 128
        std: 64
model:
  _target_: tests.released.plugin.Classifier
  optimizer:
    _target_: torch.optim.SGD
    lr: 0.05
    momentum: 0.9

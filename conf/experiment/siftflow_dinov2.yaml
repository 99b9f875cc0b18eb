# @package _global_
# Two layers on a frozen DINOv2 (Oquab et al.). Nothing is augmented, so the backbone sees each image once.
defaults:
  - override /dataset: siftflow

dataset:
  root: ${required_root:} # your data; null for demo data
  transforms:
    train:
      random_stretch: false
      random_crop: false
      hflip: false

model:
  backbone: vit_small_patch14_dinov2.lvd142m
  freeze: true
  keep_features: true
  head_width: 256
  class_balance: 0.25
  optimizer: {lr: 0.003, weight_decay: 0.05}
  scheduler:
    _target_: stoker.models.schedules.warmup_cosine
    interval: step
    epochs: ${trainer.max_epochs}
    steps_per_epoch: auto
    warmup: 0.05

trainer:
  precision: auto
  max_epochs: 8
  check_val_every_n_epoch: ${trainer.max_epochs} # val is the test split, so one score at the end is enough

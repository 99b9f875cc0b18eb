# @package _global_
# Fine-tuning with strong augmentation. Choose another network with model.backbone=NAME.
defaults:
  - override /dataset: images

dataset:
  root: ${required_root:} # your data; null for demo data
  transforms:
    train:
      trivial_augment: {fill: 128}
      random_erasing: {p: 0.25}
      mixup_cutmix: {mixup: 0.2, cutmix: 1.0, p: 0.5}

loader:
  order: balanced

model:
  backbone: resnet18.a1_in1k
  backbone_lr_factor: 0.1
  label_smoothing: 0.1
  optimizer: {lr: 0.003, weight_decay: 0.05}
  scheduler:
    _target_: stoker.models.schedules.warmup_cosine
    interval: step
    epochs: ${trainer.max_epochs}
    steps_per_epoch: auto
    warmup: 0.1

trainer:
  precision: auto
  max_epochs: 20
  callbacks:
    average: {_target_: stoker.models.averaging.MovingAverage, decay: 0.999}

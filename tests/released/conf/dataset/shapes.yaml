# @package _global_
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
      random_crop: {size: 6}
      hflip: {p: 0.5}
      released_draw: {}
      released_global_draw: {}
      batch_draw: {_name_: released_draw, key: batch_draw, _stage_: batch}
      normalize: {mean: 128, std: 64}
    eval:
      center_crop: {size: 6}
      normalize: {mean: 128, std: 64}

model:
  _target_: tests.released.plugin.Classifier
  optimizer: {_target_: torch.optim.SGD, lr: 0.05, momentum: 0.9}

loader:
  batch_size: 6

trainer:
  accelerator: cpu

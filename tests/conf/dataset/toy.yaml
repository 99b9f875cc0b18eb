# @package _global_
dataset:
  name: toy
  _target_: tests.toy.Toy
  size: 22
  test_size: 11
  splits: [train, val, test]
  bad: []
  reads: null
  transforms:
    train: {toy_noise: {}}
    eval: {}

model:
  _target_: tests.toy.ToyModel
  optimizer: {_target_: torch.optim.AdamW, lr: 0.01}
  scheduler: {_target_: torch.optim.lr_scheduler.StepLR, step_size: 1, gamma: 0.7}

loader:
  batch_size: 6

trainer:
  accelerator: cpu
  max_epochs: 3

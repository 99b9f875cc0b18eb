# @package _global_
# The toy data set without a model.
dataset:
  name: toy_data
  _target_: tests.toy.Toy
  size: 22
  test_size: 11
  splits: [train, val, test]
  bad: []
  reads: null
  transforms:
    train: {toy_noise: {}}
    eval: {}

loader:
  batch_size: 6

trainer:
  accelerator: cpu

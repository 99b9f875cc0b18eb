# @package _global_
# A fully convolutional ResNet, pretrained on ImageNet, with Nesterov SGD.
defaults:
  - override /dataset: siftflow
  - override /model: siftflow_fcn

dataset:
  root: ${required_root:} # your data; null for demo data
  transforms: # ImageNet's statistics, which torchvision's weights expect
    train:
      random_crop: {fill: [124, 116, 104]}
      normalize: {mean: [123.675, 116.28, 103.53], std: [58.395, 57.12, 57.375]}

loader:
  last_batch: wrap # DeepLab's batch norm cannot train on a last batch of one image

trainer:
  precision: auto
  max_epochs: 60

# @package _global_
# ContextLocNet's symmetric contrastive model (Kantorov, Oquab, Cho and Laptev) on AlexNet.
defaults:
  - override /dataset: detection
  - override /model: detection_contextlocnet

dataset:
  root: ${required_root:} # your data; null for demo data
  transforms:
    train:
      normalize: {mean: [123.675, 116.28, 103.53], std: [58.395, 57.12, 57.375], order: rgb} # as torchvision's weights

trainer:
  precision: auto
  max_epochs: 30
  check_val_every_n_epoch: 5

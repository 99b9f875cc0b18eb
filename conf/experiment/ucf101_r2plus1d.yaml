# @package _global_
# Fine-tuning as in R2Plus1D-MXNet: 32-frame clips and SGD, scored on 20 clips of each video.
defaults:
  - override /dataset: ucf101
  - override /model: r2plus1d

dataset:
  root: ${required_root:} # your data; null for demo data
  transforms:
    eval:
      clip: {count: 20}

trainer:
  precision: auto
  max_epochs: 40
  check_val_every_n_epoch: 5

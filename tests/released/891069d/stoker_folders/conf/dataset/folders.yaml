# @package _global_
defaults:
  - override /model: folders

dataset:
  name: folders
  _target_: stoker_folders.Folders
  root: null # a folder of class folders; demo data when unset
  val_fraction: 0.2
  cache: false
  transforms:
    train:
      resize: {size: [32, 32]}
      random_shift: {pixels: 2}
      hflip: {p: 0.5}
      normalize: {mean: 128, std: 64}
    eval:
      resize: {size: [32, 32]}
      normalize: {mean: 128, std: 64}

loader:
  batch_size: 8

trainer:
  max_epochs: 4

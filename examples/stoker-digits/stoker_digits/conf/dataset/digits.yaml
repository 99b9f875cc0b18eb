# @package _global_
defaults:
  - override /model: digits

dataset:
  name: digits
  _target_: stoker_digits.Digits
  root: null # a folder of WAV files; demo data when unset
  val_fraction: 0.2
  cache: false
  transforms:
    train:
      excerpt: {length: 4000, random: true}
    eval:
      excerpt: {length: 4000, random: false}

loader:
  batch_size: 8

trainer:
  max_epochs: 4

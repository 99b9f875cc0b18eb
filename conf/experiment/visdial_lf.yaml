# @package _global_
# Late fusion at the original's sizes. Add dataset.decoder=gen for the generative decoder.
defaults:
  - override /dataset: visdial
  - override /model: visdial_large

dataset:
  root: ${required_root:} # your data; null for demo data

loader:
  batch_size: 40

trainer:
  max_epochs: 20
  gradient_clip_val: 5
  gradient_clip_algorithm: value

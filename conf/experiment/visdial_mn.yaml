# @package _global_
# The memory network at the original's sizes. Add dataset.decoder=gen for the generative decoder.
defaults:
  - visdial_lf
  - _self_

dataset:
  history: previous

model:
  encoder: memory

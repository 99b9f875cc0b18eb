# @package _global_
# visdial_mn with attention. Give dataset.features= convolutional maps or region features.
defaults:
  - visdial_mn
  - _self_

dataset:
  normalize_features: false

model:
  attention: true

# @package _global_
# visdial_lf with attention. Give dataset.features= convolutional maps or region features.
defaults:
  - visdial_lf
  - _self_

dataset:
  normalize_features: false

model:
  attention: true

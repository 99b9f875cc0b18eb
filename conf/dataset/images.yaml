# @package _global_
defaults:
  - override /model: images

dataset:
  name: images
  _target_: stoker.datamodules.images.Images
  root: null # class folders, or train/, val/ and test/ of them; demo data when unset
  manifest: null # a table with path and label, and perhaps split and group
  bit_depth: null # how many bits 16-bit images use, such as 12
  val_fraction: null # the share of train to hold out; when unset, 0 where there is a val split, 0.2 otherwise
  cache: false # true keeps decoded images
  transforms:
    train:
      random_resized_crop: {size: "${backbone:size,224}", scale: [0.35, 1.0], ratio: [0.75, 1.3333]}
      hflip: {p: 0.5}
      normalize: # as model.backbone expects, or else by ImageNet's statistics
        mean: ${backbone:mean,[123.675,116.28,103.53]}
        std: ${backbone:std,[58.395,57.12,57.375]}
        scale: 1
        order: rgb
    eval: # it follows train, unless you override it too
      resize:
        size: ${oc.select:dataset.transforms.train.random_resized_crop.size,${backbone:size,224}}
      center_crop:
        size: ${oc.select:dataset.transforms.train.random_resized_crop.size,${backbone:size,224}}
        fill: 0
      normalize:
        mean: ${oc.select:dataset.transforms.train.normalize.mean,0}
        std: ${oc.select:dataset.transforms.train.normalize.std,null}
        scale: ${oc.select:dataset.transforms.train.normalize.scale,1}
        order: ${oc.select:dataset.transforms.train.normalize.order,rgb}

loader:
  batch_size: 32

trainer:
  max_epochs: 10

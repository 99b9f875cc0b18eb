# @package _global_
defaults:
  - override /model: siftflow

dataset:
  name: masks
  _target_: stoker.datamodules.siftflow.Masks
  root: null # a folder with images/, masks/ and classes.txt; demo data when unset
  lists: null # the folder of train.txt, val.txt and test.txt, where that is not the root
  mask_suffix: .png # what follows an image's name in its mask's, such as _mask.gif
  colors: null # for masks in colour: each class's, as in {road: [128, 64, 128]}, or a file of them
  orientation: auto # whether masks were made on the stored pixels or the upright picture: auto, stored or upright
  bit_depth: null # how many bits 16-bit images use, such as 12
  accept: [] # faults in the data to accept, by the names that their errors give
  val_fraction: null # the share of train to hold out; when unset, 0 where there is a test or val split, 0.2 otherwise
  folds: null # for cross-validation, the number of parts to cut train into
  fold: 1 # which of those parts is val
  zip_encoding: null # the encoding of file names in a zip that states none, such as gbk
  cache: false # true keeps decoded images and masks
  transforms:
    train:
      random_resized_crop:
        size: 320 # what the model sees; evaluation follows it. Thin things need more
        scale: [0.35, 1.0]
        ratio: [0.75, 1.3333]
      hflip: {p: 0.5}
      normalize: # as model.backbone expects, or else by ImageNet's statistics
        mean: ${backbone:mean,[123.675,116.28,103.53]}
        std: ${backbone:std,[58.395,57.12,57.375]}
        scale: 1
        order: rgb
    eval:
      keep_original: {} # scores and predictions have the original picture's size
      resize: {size: "${oc.select:dataset.transforms.train.random_resized_crop.size,320}"}
      pad_to_largest: {fill: 128}
      normalize:
        mean: ${oc.select:dataset.transforms.train.normalize.mean,0}
        std: ${oc.select:dataset.transforms.train.normalize.std,null}
        scale: ${oc.select:dataset.transforms.train.normalize.scale,1}
        order: ${oc.select:dataset.transforms.train.normalize.order,rgb}

loader:
  batch_size: 8

trainer:
  max_epochs: 10

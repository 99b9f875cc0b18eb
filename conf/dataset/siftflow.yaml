# @package _global_
defaults:
  - override /model: siftflow

dataset:
  name: siftflow
  _target_: stoker.datamodules.siftflow.SiftFlow
  root: null # the download, a .t7 file, or a folder with images/, masks/ and classes.txt; demo data when unset
  labels: semantic # or geometric
  lists: null # the folder of trainval.txt and test.txt, where that is not the root
  mask_suffix: .png # what follows an image's name in its mask's, such as _mask.gif
  colors: null # for masks in colour: each class's, as in {road: [128, 64, 128]}, or a file of them
  orientation: auto # whether masks were made on the stored pixels or the upright picture: auto, stored or upright
  bit_depth: null # how many bits 16-bit images use, such as 12
  accept: [] # faults in the data to accept, by the names that their errors give
  val_fraction: null # the share of train to hold out; when unset, 0 where there is a test or val split, 0.2 otherwise
  folds: null # for cross-validation, the number of parts to cut train into
  fold: 1 # which of those parts is val
  zip_encoding: null # the encoding of file names in a zip that states none, such as gbk
  cache: true # keep decoded images and masks: 4 bytes a pixel, 0.7 GB for SIFT Flow
  transforms:
    train:
      random_stretch: {scale: [0.5, 1.5]}
      random_crop: {size: 256, fill: 128} # pads with the mean colour, and masks with void
      hflip: {p: 0.5}
      normalize: {mean: "${backbone:mean,128}", std: "${backbone:std,null}", scale: 1, order: rgb}
    eval:
      pad_to_largest: {fill: 128} # for images of differing sizes
      normalize:
        mean: ${oc.select:dataset.transforms.train.normalize.mean,0}
        std: ${oc.select:dataset.transforms.train.normalize.std,null}
        scale: ${oc.select:dataset.transforms.train.normalize.scale,1}
        order: ${oc.select:dataset.transforms.train.normalize.order,rgb}

loader:
  batch_size: 16

trainer:
  max_epochs: 8

# @package _global_
defaults:
  - override /model: images

dataset:
  name: images
  _target_: stoker.datamodules.images.Images
  root: null # class folders, or train/, val/ and test/ of them; demo data when unset
  manifest: null # a table with path and label, and perhaps split and group
  columns: {path: null, label: null, split: null, group: null} # the table's own titles for them
  target: null # classes when unset; tags, for several labels of a sample; or values, for regression
  include: null # a glob or a list of them, from the root: the files that are samples; !GLOB leaves files out
  bit_depth: null # how many bits 16-bit images use, such as 12
  accept: [] # faults in the data to accept, by the names that their errors give
  val_fraction: null # the share of train to hold out; when unset, 0 where there is a val split, 0.2 otherwise
  folds: null # for cross-validation, the number of parts to cut train into
  fold: 1 # which of those parts is val
  zip_encoding: null # the encoding of file names in a zip that states none, such as gbk
  cache: false # true keeps decoded images
  transforms:
    train:
      random_resized_crop:
        size: ${backbone:size,224}
        scale: ${oc.select:crop_scale_for.${dataset.target},[0.35,1.0]}
        ratio: [0.75, 1.3333]
        interpolation: ${backbone:interpolation,bilinear}
      hflip: {p: 0.5}
      normalize: # as model.backbone expects, or else by ImageNet's statistics
        mean: ${backbone:mean,[123.675,116.28,103.53]}
        std: ${backbone:std,[58.395,57.12,57.375]}
        scale: 1
        order: rgb
    eval: # it follows train, unless you override it too
      resize: # larger than the crop where model.backbone expects that
        size: ${backbone:resize,${oc.select:dataset.transforms.train.random_resized_crop.size,${backbone:size,224}}}
        interpolation: ${oc.select:dataset.transforms.train.random_resized_crop.interpolation,${backbone:interpolation,bilinear}}
      center_crop:
        size: ${oc.select:dataset.transforms.train.random_resized_crop.size,${backbone:size,224}}
        fill: 0
      normalize:
        mean: ${oc.select:dataset.transforms.train.normalize.mean,0}
        std: ${oc.select:dataset.transforms.train.normalize.std,null}
        scale: ${oc.select:dataset.transforms.train.normalize.scale,1}
        order: ${oc.select:dataset.transforms.train.normalize.order,rgb}

crop_scale_for:
  values: [0.9, 1.0] # a size or a count would change with the crop

loader:
  batch_size: 32

trainer:
  max_epochs: 10

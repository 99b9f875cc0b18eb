# @package _global_
defaults:
  - override /model: boxes

dataset:
  name: boxes
  _target_: stoker.datamodules.detection.Boxes
  root: null # a folder with COCO JSON, VOC XML or YOLO labels; or a JSON file, or data.yaml; demo data when unset
  subsets: {train: trainval, val: null, test: test} # lists in ImageSets/Main, or COCO JSON files
  classes: null # a list of names, or a file of them; when unset, those that the files name
  orientation: auto # whether boxes were made on the stored pixels or the upright picture: auto, stored or upright
  bit_depth: null # how many bits 16-bit images use, such as 12
  accept: [] # faults in the data to accept, by the names that their errors give
  val_fraction: null # the share of train to hold out; when unset, 0 where there is a test or val split, 0.2 otherwise
  folds: null # for cross-validation, the number of parts to cut train into
  fold: 1 # which of those parts is val
  zip_encoding: null # the encoding of file names in a zip that states none, such as gbk
  cache: false # true keeps decoded images
  transforms:
    train:
      fit: {size: [320, 320]} # what the model sees; the other steps follow it. Small objects need more
      random_stretch: {scale: [0.75, 1.3]}
      random_crop: {size: "${oc.select:dataset.transforms.train.fit.size,320}", fill: 114}
      hflip: {p: 0.5}
      pad_objects: {min_size: 2} # drops the boxes that the crop removed
      normalize: # as model.backbone expects, or else by ImageNet's statistics
        mean: ${backbone:mean,[123.675,116.28,103.53]}
        std: ${backbone:std,[58.395,57.12,57.375]}
        scale: 1
        order: rgb
    eval:
      keep_original: {} # scores and predictions are in the original picture
      fit: {size: "${oc.select:dataset.transforms.train.fit.size,[320,320]}"}
      center_crop: {size: "${oc.select:dataset.transforms.eval.fit.size,320}", fill: 114} # it only pads
      pad_objects: {min_size: 2}
      normalize:
        mean: ${oc.select:dataset.transforms.train.normalize.mean,0}
        std: ${oc.select:dataset.transforms.train.normalize.std,null}
        scale: ${oc.select:dataset.transforms.train.normalize.scale,1}
        order: ${oc.select:dataset.transforms.train.normalize.order,rgb}

loader:
  batch_size: 8

trainer:
  max_epochs: 5 # minutes on a CPU for a few hundred images; hard data needs more
  callbacks:
    average: {_target_: stoker.models.averaging.MovingAverage, decay: 0.999} # in place of a falling learning rate

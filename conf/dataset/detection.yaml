# @package _global_
defaults:
  - override /model: detection

dataset:
  name: detection
  _target_: stoker.datamodules.detection.Detection
  root: null # a folder with COCO JSON, VOC XML or YOLO labels; or a JSON file, or data.yaml; demo data when unset
  proposals: null # files, folders or patterns, or grid for sliding windows; when unset, files near the root
  subsets: {train: trainval, val: null, test: test} # lists in ImageSets/Main, or COCO JSON files
  classes: null # a list of names, or a file of them; when unset, those that the files name, or else VOC's 20
  orientation: auto # whether boxes were made on the stored pixels or the upright picture: auto, stored or upright
  bit_depth: null # how many bits 16-bit images use, such as 12
  accept: [] # faults in the data to accept, by the names that their errors give
  val_fraction: null # the share of train to hold out; when unset, 0 with VOC's lists or a test or val split, 0.2 otherwise
  folds: null # for cross-validation, the number of parts to cut train into
  fold: 1 # which of those parts is val
  zip_encoding: null # the encoding of file names in a zip that states none, such as gbk
  cache: false # true keeps decoded images
  transforms:
    train:
      top_proposals: {count: 2048} # only where the proposals have scores
      min_box_size: {size: 21}
      cap_proposals: {count: 8192, shuffle: true}
      hflip: {p: 0.5}
      random_scale:
        scales: [[608, 800], [496, 656], [400, 544], [720, 960], [864, 1152]] # largest height and width
      whole_image_box: {}
      views: {scales: null, mirror: false}
      pad_boxes: {}
      normalize: {mean: [122.7717, 115.9465, 102.9801], std: null, scale: 1, order: bgr}
      zero_padding: {}
    eval:
      top_proposals: {count: 2048}
      min_box_size: {size: 21}
      cap_proposals: {count: 8192, shuffle: false}
      whole_image_box: {}
      views:
        scales: ${oc.select:dataset.transforms.train.random_scale.scales,null}
        mirror: true
      pad_boxes: {}
      normalize:
        mean: ${oc.select:dataset.transforms.train.normalize.mean,0}
        std: ${oc.select:dataset.transforms.train.normalize.std,null}
        scale: ${oc.select:dataset.transforms.train.normalize.scale,1}
        order: ${oc.select:dataset.transforms.train.normalize.order,rgb}
      zero_padding: {}

loader:
  batch_size: 1

trainer:
  max_epochs: 4

# @package _global_
defaults:
  - override /model: ucf101

dataset:
  name: ucf101
  _target_: stoker.datamodules.ucf101.UCF101
  root: null # the download, or a folder of class folders; demo data when unset
  manifest: null # a table with path and label, and perhaps split, group, start and end
  columns: {path: null, label: null, split: null, group: null, start: null, end: null} # the table's own titles for them
  target: null # classes when unset; tags, for several labels of a sample; or values, for regression
  include: null # a glob or a list of them, from the root: the files that are samples; !GLOB leaves files out
  fold: 1 # 1, 2 or 3, of UCF101's official splits; or with folds, the part that is val
  folds: null # for cross-validation, the number of parts to cut train into
  accept: [] # faults in the data to accept, by the names that their errors give
  val_fraction: null # the share of train to hold out; when unset, 0 with the official lists, 0.2 without
  window: null # seconds: cuts the videos of val and test into windows, and task=predict gives a row for each
  hop: null # seconds from one window to the next; half a window when unset
  zip_encoding: null # the encoding of file names in a zip that states none, such as gbk
  cache: false # true keeps decoded, resized frames, and proxy a small re-encoded copy
  transforms:
    train:
      clip:
        length: ${backbone:clip_length,32}
        stride: 1
        fps: null # frames a second, in place of the stride
        spread: false # true takes one frame from each of `length` equal parts of the video, in place of the stride
        start: random
        count: 1
      resize:
        size: ${backbone:clip_resize,[128,171]} # height and width, or one number for the short side
        interpolation: ${backbone:interpolation,bilinear}
      random_crop:
        size: ${backbone:clip_crop,112}
        fill: 0
      hflip: {p: 0.5}
      normalize: # as model.backbone expects, or else by Kinetics-400's statistics
        mean: ${backbone:mean,[110.2,100.64,96.0]}
        std: ${backbone:std,[58.15,56.47,55.33]}
        scale: 1
        order: rgb
    eval: # it follows train, unless you override it too
      clip:
        length: ${backbone:checked_length,${oc.select:dataset.transforms.train.clip.length,32}}
        stride: ${oc.select:dataset.transforms.train.clip.stride,1}
        fps: ${oc.select:dataset.transforms.train.clip.fps,null}
        spread: ${oc.select:dataset.transforms.train.clip.spread,false}
        start: center
        count: 1 # more are evenly spaced, and scored together as video_top1
      resize:
        size: ${oc.select:dataset.transforms.train.resize.size,[128,171]}
        interpolation: ${oc.select:dataset.transforms.train.resize.interpolation,bilinear}
      crops:
        count: 1 # 3 scores both ends of each frame, and its middle
        size: ${oc.select:dataset.transforms.eval.center_crop.size,112}
      center_crop:
        size: ${backbone:checked_crop,${oc.select:dataset.transforms.train.random_crop.size,112}}
        fill: 0
      normalize:
        mean: ${oc.select:dataset.transforms.train.normalize.mean,0}
        std: ${oc.select:dataset.transforms.train.normalize.std,null}
        scale: ${oc.select:dataset.transforms.train.normalize.scale,1}
        order: ${oc.select:dataset.transforms.train.normalize.order,rgb}

loader:
  batch_size: 8

trainer:
  max_epochs: 6

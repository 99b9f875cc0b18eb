# @package _global_
defaults:
  - override /model: ucf101

dataset:
  name: ucf101
  _target_: stoker.datamodules.ucf101.UCF101
  root: null # the download, or a folder of class folders; demo data when unset
  manifest: null # a table with path and label, and perhaps split, group, start and end
  fold: 1 # 1, 2 or 3, of UCF101's official splits
  val_fraction: null # the share of train to hold out; when unset, 0 with the official lists, 0.2 without
  cache: false # true keeps decoded, resized frames, and proxy a small re-encoded copy
  transforms:
    train:
      clip: {length: 32, stride: 1, start: random, count: 1}
      resize: {size: [128, 171]} # height and width, or one number for the short side
      random_crop: {size: 112, fill: 0}
      hflip: {p: 0.5}
      normalize: # as model.backbone expects, or else by Kinetics-400's statistics
        mean: ${backbone:mean,[110.2,100.64,96.0]}
        std: ${backbone:std,[58.15,56.47,55.33]}
        scale: 1
        order: rgb
    eval: # it follows train, unless you override it too
      clip:
        length: ${oc.select:dataset.transforms.train.clip.length,32}
        stride: ${oc.select:dataset.transforms.train.clip.stride,1}
        start: center
        count: 1 # more are evenly spaced, and scored together as video_top1
      resize:
        size: ${oc.select:dataset.transforms.train.resize.size,[128,171]}
      center_crop:
        size: ${oc.select:dataset.transforms.train.random_crop.size,112}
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

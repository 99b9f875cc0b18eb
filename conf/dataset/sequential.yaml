# @package _global_
defaults:
  - override /model: sequential

dataset:
  name: sequential
  _target_: stoker.datamodules.sequential.Sequential
  root: null # a folder with train.h5, val.h5 and test.h5, or one file; demo data when unset
  fields: # null takes the first of the usual names that the file has
    data: null # outputs, data
    labels: null # labels
    seq: null # seq_number, seq, seq_numbers
  target: classes # or values, for regression
  allow_nan: false # true lets NaN and infinite frames through, for a step of yours to fill
  accept: [] # faults in the data to accept, by the names that their errors give
  val_fraction: null # the share of train to hold out; when unset, 0.2 for one file, 0 for a folder
  transforms:
    train:
      pad: {side: left, length: batch} # length is batch, dataset or a number
    eval:
      pad:
        side: ${oc.select:dataset.transforms.train.pad.side,left}
        length: ${oc.select:dataset.transforms.train.pad.length,batch}

loader:
  batch_size: 32

trainer:
  max_epochs: 10
  gradient_clip_val: 5

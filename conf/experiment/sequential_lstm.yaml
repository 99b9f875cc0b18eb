# @package _global_
# The sizes and optimiser of LSTM-on-CNN. Standardised frames stand in for its recurrent batch norm.
defaults:
  - override /dataset: sequential

dataset:
  root: ${required_root:} # your data; null for demo data
  transforms:
    train:
      standardize: {per: value}
    eval:
      standardize:
        per: ${oc.select:dataset.transforms.train.standardize.per,value}

model:
  hidden_size: 200
  dropout: 0.5
  optimizer: {lr: 0.01}

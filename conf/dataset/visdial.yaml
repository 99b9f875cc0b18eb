# @package _global_
defaults:
  - override /model: visdial

dataset:
  name: visdial
  _target_: stoker.datamodules.visdial.VisDial
  root: null # the raw JSON, or the original's preprocessed files; demo data when unset
  files: # other names or paths
    train: null # raw JSON, like val and test
    val: null
    test: null
    dense: null # relevance annotations, for NDCG
    params: null # preprocessed, like dialogs
    dialogs: null
  features: auto # data_img.h5 where it exists; or a file, a list of files, or null
  normalize_features: true # to unit length along the channel axis
  decoder: disc # or gen
  history: concat # concat, previous or none
  max_history: 300 # the newest tokens are kept
  train_on_val: false # true trains on train plus val, with the vocabulary of both, and so has no val split
  min_word_count: 5 # in raw JSON, rarer words become UNK
  accept: [] # faults in the data to accept, by the names that their errors give
  val_fraction: null # the share of train to hold out; when unset, 0
  transforms:
    train:
      history: {mode: "${dataset.history}", max_length: "${dataset.max_history}", fixed_width: false}
      right_align: {key: question, to: ques_fwd}
      start_end: {key: answer}
      options: {decoder: "${dataset.decoder}", training: true}
      trim: {keys: [ques_fwd, answer_in, answer_out, options, option_in, option_out]}
      normalize_features: {enabled: "${dataset.normalize_features}", key: img_feat}
    eval:
      history:
        mode: ${oc.select:dataset.transforms.train.history.mode,${dataset.history}}
        max_length: ${oc.select:dataset.transforms.train.history.max_length,${dataset.max_history}}
        fixed_width: false
      right_align: {key: question, to: ques_fwd}
      start_end: {key: answer}
      options: {decoder: "${dataset.decoder}", training: false}
      trim: {keys: [ques_fwd, answer_in, answer_out, options, option_in, option_out]}
      normalize_features:
        enabled: ${oc.select:dataset.transforms.train.normalize_features.enabled,false}
        key: img_feat

loader:
  batch_size: 20

trainer:
  max_epochs: 5

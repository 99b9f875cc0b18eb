defaults:
  - _self_
  - run_folders
  - task: train
  - trainer: default
  - logger: csv
  - loader: default
  - model: null # each data set chooses its own
  - dataset: null
  - experiment: null

seed: 0
resume: null # a run's folder: its config, then the other overrides
ckpt: null # best, last or a path
plugins: [] # files or modules that register steps

cache:
  dir: null # $STOKER_CACHE, or else the user's cache folder
  max_gb: 50 # for decoded media

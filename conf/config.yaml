defaults:
  - _self_
  - run_folders
  - task: train
  - trainer: default
  - logger: csv
  - loader: default
  - model: null # each data set chooses its own
  - dataset: null
  - launcher: null # for sweeps: joblib, slurm or submitit
  - experiment: null

seed: 0 # fixes the order, the augmentation and the initial weights
resume: null # a run's folder: its config, then the other overrides
ckpt: null # best, last or a path
plugins: [] # files or modules to import, for their steps and the conf/ folder beside them
trust: false # true lets the run of resume, ckpt or a report import and call any code that it names
score_trained: false # true scores samples that the model was trained on, and lets test data steer training
note: null # any text, to tell runs apart
objective: null # the metric that a sweep's job returns; by default the best value of the model's monitor

cache:
  dir: null # $STOKER_CACHE, or else the user's cache folder
  max_gb: 50 # for decoded media and remote files
  remote: false # keep what is fetched from an object store; dataset.cache does that too

# @package _global_
# Several jobs at a time on this machine. Needs the joblib extra.
defaults:
  - override /hydra/launcher: joblib

hydra:
  mode: MULTIRUN
  launcher:
    n_jobs: 2
    batch_size: 1 # jobs are long, so each free process takes the next one

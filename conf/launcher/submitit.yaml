# @package _global_
# A rehearsal of launcher=slurm on this machine, with all jobs at once. Needs the submitit extra.
defaults:
  - override /hydra/launcher: submitit_local

hydra:
  mode: MULTIRUN
  launcher:
    gpus_per_node: ${trainer.devices}
    timeout_min: 240

# @package _global_
# One SLURM array task for each job. Needs the submitit extra.
defaults:
  - override /hydra/launcher: submitit_slurm

hydra:
  mode: MULTIRUN
  launcher:
    partition: null
    nodes: 1
    tasks_per_node: 1 # the job starts its own ranks; across nodes, set it to trainer.devices
    gpus_per_node: ${trainer.devices}
    cpus_per_task: 8
    mem_gb: 32
    timeout_min: 240
    signal_delay_s: 120 # this long before the time is up, the job saves a checkpoint and is requeued
    max_num_timeout: 20

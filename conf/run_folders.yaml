# @package _global_
hydra:
  run:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S}_${oc.select:dataset.name,stoker}_${task.name}
  sweep:
    dir: multirun/${now:%Y-%m-%d_%H-%M-%S}
  job:
    name: stoker

# Needs the wandb extra. Add any other argument of the class with +logger.NAME=VALUE.
_target_: pytorch_lightning.loggers.WandbLogger
project: stoker # where its runs are listed
name: null # the folder's name when unset
offline: false # true keeps the run in its folder, for `wandb sync`

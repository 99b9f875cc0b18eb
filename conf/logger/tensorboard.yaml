# Needs the tensorboard extra.
_target_: pytorch_lightning.loggers.TensorBoardLogger
name: logs
version: "" # so that a resumed run goes on in the same curves
default_hp_metric: false

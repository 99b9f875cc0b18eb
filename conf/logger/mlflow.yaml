# Needs the mlflow extra. Add any other argument of the class with +logger.NAME=VALUE.
_target_: pytorch_lightning.loggers.MLFlowLogger
experiment_name: stoker # where its runs are listed
run_name: null # the folder's name when unset
tracking_uri: null # $MLFLOW_TRACKING_URI, or else mlflow.db in the current folder

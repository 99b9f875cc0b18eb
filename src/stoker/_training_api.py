"""The public names that need Lightning or Hydra."""

from stoker.app.factory import load as load
from stoker.app.runs import Run as Run
from stoker.app.trained import load_run as load_run
from stoker.lightning.checkpoints import read_weights as read_weights
from stoker.lightning.csv_logger import CsvLogger as CsvLogger
from stoker.lightning.datamodule import DataModule as DataModule
from stoker.lightning.datamodule import DataOptions as DataOptions
from stoker.lightning.model import Model as Model
from stoker.lightning.model import Rows as Rows

"""Lightning comes as two packages with the same code, and each trainer takes only its own package's classes."""

from typing import TYPE_CHECKING

import pytorch_lightning as pl
from lightning_utilities.core import rank_zero

if TYPE_CHECKING:
    AnyDataModule = pl.LightningDataModule
else:
    _banners = rank_zero.log
    try:
        import lightning.pytorch as other

        rank_zero.log = _banners  # both packages share it, and users quiet it by the first one's name
    except ImportError:
        AnyDataModule = pl.LightningDataModule
    else:

        class AnyDataModule(pl.LightningDataModule, other.LightningDataModule):
            """A datamodule of both."""

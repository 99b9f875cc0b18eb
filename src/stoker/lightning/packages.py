"""Lightning comes as two packages with the same code, and each trainer takes only its own package's classes."""

from typing import TYPE_CHECKING

import pytorch_lightning as pl

if TYPE_CHECKING:
    AnyDataModule = pl.LightningDataModule
else:
    try:
        import lightning.pytorch as other
    except ImportError:
        AnyDataModule = pl.LightningDataModule
    else:

        class AnyDataModule(pl.LightningDataModule, other.LightningDataModule):
            """A datamodule of both."""

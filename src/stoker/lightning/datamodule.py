"""The base of every data set: a subclass opens its splits, and a `Trainer` of either Lightning package takes it."""

import functools
from collections.abc import Mapping
from typing import Any

from pytorch_lightning.trainer.states import TrainerFn

from stoker.base.stopwatch import Stopwatch
from stoker.config.assembly import Assembly
from stoker.lightning import progress, resume
from stoker.lightning.loaders import Attached, EvalLoader, TrainLoader
from stoker.lightning.packages import AnyDataModule
from stoker.sources.source import fingerprint
from stoker.sources.splits import Splits


class DataModule(Assembly, AnyDataModule):
    """A data set with its pipelines and loaders, as a `LightningDataModule`.

    A subclass sets `name` and defines `open`, and usually `splits` and `describe`. `transforms` has the steps for
    `train` and for `eval`. Those, `cache` and the `loader.*` settings default to the YAML file that `name` names.
    """

    name: str = ""
    predict_split = "test"

    def __str__(self) -> str:
        # Lightning's would open every split, and fails on loaders that are not DataLoaders.
        return f"{type(self).__name__}({'demo data' if self.demo else self._root}, batch_size={self.batch_size})"

    @property
    def batch_size(self) -> int:
        """`loader.batch_size`, under the name by which Lightning's `Tuner` and its users set it."""
        return self.settings.batch_size

    @batch_size.setter
    def batch_size(self, size: int) -> None:
        if size != self.batch_size:
            self.configure(batch_size=size)

    @property
    def waited_s(self) -> float:
        return self.waiting.seconds

    @waited_s.setter
    def waited_s(self, seconds: float) -> None:
        self.waiting = Stopwatch(seconds)

    def _attached(self) -> Attached:
        return functools.partial(getattr, self, "trainer")

    def _ranks_on_node(self) -> int | None:
        return self.trainer.num_devices if self.trainer else None

    def train_dataloader(self) -> TrainLoader:
        return TrainLoader(self, self._attached())

    def val_dataloader(self) -> EvalLoader | list[EvalLoader]:
        return EvalLoader(self, self._attached(), "val") if self.has_split("val") else []

    def test_dataloader(self) -> EvalLoader:
        return EvalLoader(self, self._attached(), "test")

    def predict_dataloader(self) -> EvalLoader:
        return EvalLoader(self, self._attached(), self.predict_split)

    def teardown(self, stage: str) -> None:
        self.close()

    def state_dict(self) -> dict[str, Any]:
        splits = self._splits
        holding_out = {"held_out": splits.fraction, "held_out_by": splits.rule}
        whole = {"trained_on": fingerprint(splits.unsplit()), "root": self._location}
        return resume.save(self, self.trainer) | whole | holding_out

    def keep_split_of(self, state_dict: Mapping[str, Any]) -> None:
        """Hold out the samples that the run which saved this state held out."""
        if (rule := state_dict.get("held_out_by", 1)) != self._splits.rule:
            self.close()
            self._splits, self._pipelines = Splits(self, rule), {}
            if not self.has_trained_info:  # its statistics leave out what is held out
                self.__dict__.pop("info", None)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Go on with training, or else get ready to evaluate the model that was saved with this state."""
        self.keep_split_of(state_dict)
        if self.trainer and self.trainer.state.fn == TrainerFn.FITTING:
            resume.restore(self, state_dict)
            progress.settle(self.trainer)
            return
        self.use_info(state_dict["info"])
        splits = self._splits.for_evaluating(state_dict["trained_on"], state_dict["root"], state_dict["held_out"])
        if splits is not self._splits:
            self.close()
            self._splits = splits

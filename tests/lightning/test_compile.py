"""`trainer.compile`."""

import pytest
import torch

import stoker
from tests.lightning import mine
from tests.lightning.test_custom import custom, weights
from tests.toy import ToyModel

MARK = 1000


class OwnModel(ToyModel):
    def forward(self, x):
        return self.network(x)

    def loss(self, batch):
        return torch.nn.functional.cross_entropy(self(batch["x"]), batch["y"]) + MARK * torch.compiler.is_compiling()


class CustomModule(mine.OtherNet):
    def training_step(self, batch):
        self.log("train_loss", loss := self.loss(self(batch["x"]), batch["y"]) + MARK * torch.compiler.is_compiling())
        return loss


@pytest.mark.full("compiles C++")
@pytest.mark.parametrize("name", ["OwnModel", "CustomModule"])
def test_checkpoints_load_with_and_without_it(name, cli, shared_cache):
    def is_compiled(*overrides):
        command = cli(*overrides, environment={"TORCHINDUCTOR_CACHE_DIR": str(shared_cache / "inductor")})
        return float(command.output.partition(": train/mean_loss ")[2].partition(",")[0]) > MARK - 1

    model = custom("Net", f"model._target_=tests.lightning.test_compile.{name}", "loader.last_batch=drop")
    assert is_compiled(*model, "trainer.compile=true", "trainer.max_epochs=1")
    (run,) = cli.started
    again = f"resume={run.folder}", "trust=true"
    assert not is_compiled(*again, "trainer.max_epochs=2", "trainer.compile=false")
    assert is_compiled(*again, "trainer.max_epochs=3", "trainer.compile=true")
    assert all(name.startswith("network.") for name in weights(run))
    assert stoker.load_run(run.folder, "trust=true").predict({"x": torch.ones(4)})["prediction"] in (0, 1)
    assert cli(*again, "task=export").metrics["largest_difference"] < 1e-5


def test_a_wrong_mode_is_refused_before_any_data_is_read(cli):
    assert "trainer.compile" in cli.error("dataset=images", "dataset.root=missing", "trainer.compile=fast")

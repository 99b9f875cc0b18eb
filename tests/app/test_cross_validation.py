import statistics

import pytest

from tests.datamodules.images.files import write_images


@pytest.mark.full("runs whole commands")
def test_a_sweep_over_folds_ends_with_the_mean_and_the_spread_of_each_setting(sweep, tmp_path):
    root = write_images(tmp_path / "pets", *(f"{name}/{number}.png" for name in ("cat", "dog") for number in range(4)))
    data = "dataset=images", f"dataset.root={root}", "dataset.transforms.train.random_resized_crop.size=32"
    short = "trainer.max_steps=1", "loader.num_workers=0"
    output = sweep(*data, *short, "model.width=2,4", "dataset.folds=2", "dataset.fold=1,2")
    assert sweep.column("job") == ["0", "1", "2", "3", "mean", "std", "mean", "std"] and "2 of 2 folds" in output
    assert sweep.column("model.width")[4:] == ["2", "2", "4", "4"]
    losses = list(map(float, sweep.column("val/loss")))
    assert losses[6:] == pytest.approx([statistics.mean(losses[2:4]), statistics.stdev(losses[2:4])])

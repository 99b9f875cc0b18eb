"""`stoker.Loader` under torchrun, Fabric and a Trainer, each on two ranks and cut short in its second epoch."""

import json
import subprocess
import sys

import pytest

from tests.loader import loops


def rows_in(folder, name):
    ranks = [map(json.loads, (folder / f"{name}{rank}").read_text().splitlines()) for rank in (0, 1)]
    return [sorted(left + right) for left, right in zip(*ranks, strict=True)]


def rows_of(loader):
    return [sorted(map(list, zip(indices.tolist(), values.tolist(), strict=True))) for values, indices in loader]


@pytest.mark.full("starts four interpreters for each loop")
@pytest.mark.parametrize("loop", ["torchrun", "fabric", "trainer"])
def test_two_ranks_that_were_stopped_see_what_one_unbroken_loop_sees(loop, tmp_path):
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    for stop in (["7"], []):
        command = [sys.executable, *launcher * (loop == "torchrun"), loops.__file__, loop, tmp_path, "2", *stop]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
    seed = int((tmp_path / "seed").read_text())
    with loops.loader_for(1, seed=seed) as alone, loops.loader_for(1, shuffle=False, seed=seed) as in_order:
        assert rows_in(tmp_path, "seen") == [rows for _ in range(loops.EPOCHS) for rows in rows_of(alone)]
        if loop == "trainer":
            predicted = [index for rows in rows_in(tmp_path, "predicted") for index, _ in rows]
            assert predicted == [index for rows in rows_of(in_order) for index, _ in rows]

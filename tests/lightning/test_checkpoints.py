import zipfile

import pytest
import torch

import stoker
from stoker.lightning import checkpoints
from tests.lightning.test_resume import TOY


@pytest.fixture
def path(cli, trained):
    return cli.copy(trained(*TOY)).folder / "checkpoints/last.ckpt"


def test_a_checkpoint_from_a_newer_stoker_is_refused(path):
    checkpoint = checkpoints.read(path)
    assert checkpoint["stoker"]["format"] == 1
    checkpoint["stoker"]["format"] = 2
    torch.save(checkpoint, path)
    with pytest.raises(stoker.ConfigError, match="Upgrade Stoker"):
        checkpoints.read(path)


def test_a_file_that_is_cut_short_or_damaged_inside_its_weights_is_refused(path):
    with zipfile.ZipFile(path) as archive:
        weights = archive.read(next(name for name in archive.namelist() if name.endswith("data/0")))
    whole = path.read_bytes()
    for content in (whole.replace(weights, bytes(len(weights))), whole[:500]):
        path.write_bytes(content)
        with pytest.raises(stoker.ConfigError, match=r"last\.ckpt is damaged.*or delete it"):
            stoker.read_weights(path)


def test_a_checkpoint_runs_no_code(tmp_path):
    class Touches:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    torch.save(Touches(), tmp_path / "code.ckpt")
    with pytest.raises(stoker.ConfigError, match="holds more than tensors"):
        stoker.read_weights(tmp_path / "code.ckpt")
    assert not (tmp_path / "touched").exists()


def test_the_record_of_samples_is_stored_once(path):
    checkpoint = checkpoints.read(path)
    first, second = (checkpoint[key]["samples"][0]["keys"]["train"] for key in ("stoker", "Toy"))
    assert first.data_ptr() == second.data_ptr()


def test_bare_weights_are_not_taken_for_a_run_s_checkpoint(tmp_path):
    torch.save({"weight": torch.ones(1)}, tmp_path / "weights.pt")
    with pytest.raises(stoker.ConfigError, match="is not a checkpoint of a Stoker run"):
        checkpoints.read(tmp_path / "weights.pt")


def test_saving_removes_what_a_killed_save_left(tmp_path):
    (tmp_path / ".last.ckpt.1234.partial").touch()
    checkpoints.AtomicWrites().save_checkpoint({}, tmp_path / "last.ckpt")
    assert [file.name for file in tmp_path.iterdir()] == ["last.ckpt"]

import pytest

from .voc import collection, save_v5, write_voc


@pytest.fixture
def bare(tmp_path):
    """A root without proposals, deep enough that the search for them stays in this test's folder."""
    return write_voc(tmp_path / "devkit" / "my données")


@pytest.fixture
def root(bare):
    for subset in ("trainval", "test"):
        save_v5(bare / f"SelectiveSearchVOC2007{subset}.mat", collection())
    return bare

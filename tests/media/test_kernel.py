"""The compiled kernel gives the plain path's bits, stays inside its arrays, and is optional."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

import stoker
from stoker.media import kernel
from stoker.media.geometry.grid import PIXEL, Grid
from tests.batches import assert_identical
from tests.commands import REPOSITORY
from tests.media import kernel_cases

needs_kernel = pytest.mark.skipif(not kernel.compiled, reason="Stoker was installed without a C compiler")


@needs_kernel
@pytest.mark.parametrize("compare", kernel_cases.COMPARISONS)
def test_the_kernel_gives_the_plain_paths_bits(compare):
    for seed in range(1000, 1300):
        compare(kernel.compiled, np.random.default_rng(seed))


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("gcc"), reason="needs GCC on Linux")
@pytest.mark.parametrize("portable", [False, True], ids=["native", "portable"])
@pytest.mark.full("compiles the kernel")
def test_each_build_is_clean_under_the_address_and_behaviour_sanitizers(tmp_path, portable):
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    if not Path(runtime).is_absolute():
        pytest.skip("needs GCC's libasan")
    flags = ["-shared", "-fPIC", "-Og", "-Wall", "-Werror", "-fsanitize=address,undefined", "-fno-sanitize-recover"]
    flags += [f"-I{sysconfig.get_path('include')}", *["-DSTOKER_PORTABLE"] * portable]
    subprocess.run(["gcc", *flags, REPOSITORY / "src/stoker/media/c/kernel.c", "-o", tmp_path / "k.so"], check=True)
    ended = subprocess.run(
        [sys.executable, "-m", kernel_cases.__name__, tmp_path / "k.so"],
        env=os.environ | {"LD_PRELOAD": f"{runtime} libstdc++.so.6", "ASAN_OPTIONS": "detect_leaks=0"},
        cwd=REPOSITORY,
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 0, ended.stderr
    assert not portable or "portable" in ended.stdout


@needs_kernel
def test_the_kernel_refuses_arrays_and_grids_that_do_not_fit():
    compiled, grid, pixels = kernel.compiled, Grid.resizing(8, 4), np.zeros((3, 8, 8), np.uint8)
    plan, out = compiled.plan((8, 8), grid, grid, False), np.zeros((3, 4, 4), np.uint8)
    frozen = np.broadcast_to(out, out.shape)
    for wrong in [(pixels[:, 1:], out), (pixels, out[1:]), (pixels.view(np.int8), out), (pixels.mT, out)]:
        with pytest.raises(ValueError, match=r"shapes|uint8"):
            compiled.resample(plan, *wrong)
    with pytest.raises(ValueError, match="read-only"):
        compiled.resample(plan, pixels, frozen)
    with pytest.raises(ValueError, match="shape"):
        compiled.copy(pixels, out, False)
    with pytest.raises(ValueError, match="256"):
        compiled.look_up(pixels, np.zeros(255, np.uint8))
    for wrong in [Grid(0, PIXEL, 0), Grid(0, PIXEL, 11), Grid(-2 * PIXEL, PIXEL, 1), Grid(0, 2**62, 4)]:
        with pytest.raises(ValueError, match="grid"):
            compiled.plan((8, 8), wrong, grid, False)


@pytest.mark.parametrize("dtype", [np.uint16, np.uint32])
@pytest.mark.parametrize("width", [2, 20])
def test_taking_refuses_a_row_outside_the_table_and_an_output_of_another_shape(dtype, width):
    table, out = np.ones((5, width), dtype), np.zeros((2, width), np.int64)
    for row in (-1, 5, 2**62):
        with pytest.raises(IndexError):
            stoker.take(table, np.array([0, row]), out)
    with pytest.raises(ValueError, match="shape"):
        stoker.take(table, np.array([0, 1, 2]), out)


@needs_kernel
@pytest.mark.parametrize("dataset", ["ucf101", "siftflow", "detection"])
def test_batches_do_not_depend_on_having_a_compiler(dataset, monkeypatch):
    def batch():
        return stoker.load(dataset, "loader.num_workers=0", "dataset.cache=false").batch("train", [0, 1, 2])

    fast = batch()
    assert "compiled" in kernel.describe()
    monkeypatch.setattr(kernel, "compiled", None)
    assert "C compiler" in kernel.describe()
    assert_identical(batch(), fast)

import functools
import gc
import logging
import os

gc.disable()  # until the tests are collected: importing makes little garbage, and much to search through
# Tests run side by side, and torch's idle threads would spin on each other's cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# An S3 client that finds no credentials would ask the network for some.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# These would look for updates, or report their use.
os.environ.update(NO_ALBUMENTATIONS_UPDATE="1", ALBUMENTATIONS_NO_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", MLFLOW_DISABLE_TELEMETRY="true")
os.environ.pop("MLFLOW_TRACKING_URI", None)

import pytest

from benchmarks.s3 import running_store
from tests.commands import REPOSITORY, SHORT_RUN, Cli, contents
from tests.slurm import running_cluster


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the tests that need a server, a download or long")


def pytest_collection_modifyitems(config, items):
    for item in [] if config.getoption("full") else items:
        if mark := item.get_closest_marker("full"):
            item.add_marker(pytest.mark.skip(reason=f"{mark.args[0]}; .ci/run runs it"))
        elif "real" in item.fixturenames:
            item.add_marker(pytest.mark.skip(reason="needs downloaded data; .ci/run runs it where that is present"))


def pytest_collection_finish():
    gc.freeze()
    gc.enable()


@pytest.fixture(autouse=True)
def seeded():
    """A loader draws its default seed from torch's generator."""
    from stoker.base.randomness import seed_globals_with  # the process that deals out the tests needs no torch

    seed_globals_with(0)
    if logging.root.level != logging.WARNING:  # an earlier test's command has set it
        logging.root.setLevel(logging.WARNING)


@pytest.fixture(scope="session")
def slurm():
    with running_cluster() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def s3_server():
    with running_store() as store:
        yield store


@pytest.fixture(scope="session", autouse=True)
def shared_cache(tmp_path_factory):
    """One cache for the whole test run, so that demo data is written once and never in the user's cache."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"
    os.environ["STOKER_CACHE"] = str(folder)
    return folder


@pytest.fixture(scope="session")
def real():
    """Samples of the public data sets, which cannot be part of the repository."""
    folder = REPOSITORY.parent / "shared" / "real"
    if not folder.is_dir():
        pytest.skip("needs real data in ../shared/real")
    return folder


@pytest.fixture
def cli(tmp_path):
    commands = Cli(tmp_path)
    yield commands
    for command in commands.started:
        if command.process.is_alive():
            command.kill_session()


@pytest.fixture
def without_workers(cli):
    """Halves the cost of this test's commands."""
    cli.defaults.append("loader.num_workers=0")


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """`trained(*arguments)` is `cli(*arguments)`, run once for all tests. `cli.copy` gives one to change."""
    commands, written = Cli(tmp_path_factory.mktemp("trained")), {}

    @functools.cache
    def run_once(*arguments):
        run = commands(*arguments)
        written[run.folder] = contents(run.folder)
        return run

    yield run_once
    assert [folder for folder, files in written.items() if contents(folder) != files] == [], "a test changed these"


@pytest.fixture
def demo_run(trained):
    """`demo_run(NAME)` is a shared, short run on a data set's demo data."""
    return lambda name: trained(f"dataset={name}", *SHORT_RUN)

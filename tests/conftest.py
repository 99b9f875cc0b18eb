import os

# Tests run side by side, and torch's idle threads would spin on each other's cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# An S3 client that finds no credentials would ask the network for some.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

import pytest

from benchmarks.s3 import running_store
from tests.commands import REPOSITORY, Cli
from tests.slurm import running_cluster


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the tests that need a server, a download or long")


def pytest_collection_modifyitems(config, items):
    for item in [] if config.getoption("full") else items:
        if mark := item.get_closest_marker("full"):
            item.add_marker(pytest.mark.skip(reason=f"{mark.args[0]}; .ci/run runs it"))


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

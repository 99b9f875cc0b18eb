import functools
import socket
import threading
from types import SimpleNamespace

import fsspec
import pytest

import stoker
from stoker.storage import mounts, open_root
from stoker.storage.remote import client
from tests.storage.epochs import FRAMES
from tests.storage.forms import images, photographs, seen
from tests.storage.servers import Server
from tests.videos import write_video


@pytest.fixture(autouse=True)
def own_mounts(monkeypatch):
    """Or later tests would look again at this one's stores, whose servers are gone."""
    monkeypatch.setattr(mounts, "_mounts", mounts._Mounts())


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The seconds that retries would have waited."""
    waited = []
    monkeypatch.setattr(client, "time", SimpleNamespace(sleep=waited.append))
    return waited


@pytest.fixture
def folder(tmp_path):
    return photographs(tmp_path / "photographs")


@pytest.fixture(scope="session")
def unpacked(tmp_path_factory):
    """What is `seen` of `folder`."""
    return seen(images(photographs(tmp_path_factory.mktemp("photographs"))))


@pytest.fixture
def opened(tmp_path_factory):
    """Opens a root as a new run would."""
    cache = tmp_path_factory.mktemp("cache")
    return lambda root, keeps=False: open_root(root, stoker.Cache(cache, keeps_remote=keeps), True)


@pytest.fixture
def videos(tmp_path):
    for number in range(4):
        write_video(tmp_path / f"videos/{number % 2}/{number}.avi", FRAMES)
    return tmp_path / "videos"


def only_local(allowed, host, port, *_, **__):
    """A client that misses its endpoint must fail here, and reach nothing else."""
    if host not in ("127.0.0.1", "localhost") or int(port) != allowed:
        pytest.fail(f"a request for {host}:{port}")
    return [(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", ("127.0.0.1", allowed))]


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    with Server(tmp_path) as running:
        monkeypatch.setattr(socket, "getaddrinfo", functools.partial(only_local, running.server_port))
        monkeypatch.setitem(fsspec.config.conf, "hf", {"endpoint": running.url, "token": "dummy-token"})
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        client._connect.cache_clear()
        yield running
        running.shutdown()

"""Web servers, the Hugging Face Hub and other stores. S3 has its own file."""

import threading
import traceback

import fsspec
import pytest

import stoker
from stoker import storage
from stoker.base.errors import StorageError
from stoker.storage import blob
from tests.storage.forms import contents, pack, photographs
from tests.storage.servers import REPOSITORY, SIGNATURE

HUB = f"hf://{REPOSITORY}"


@pytest.fixture
def server(server, folder, tmp_path):
    pack(folder, tmp_path / "a.zip")
    return server


@pytest.mark.parametrize("fault", [429, 500, 502, 503, 504, "drop"])
def test_a_brief_fault_is_retried_whichever_request_meets_it(server, opened, folder, fault):
    server.faults = [fault] * 4
    root = opened(f"{server.url}/a.zip")
    server.faults = [fault] * 4
    assert contents(root) == contents(folder)


def test_an_answer_that_breaks_off_is_retried(server, opened, folder):
    root = opened(f"{server.url}/a.zip")
    server.faults = ["cut"]
    assert (root / "cat/0.bmp").read_bytes() == (folder / "cat/0.bmp").read_bytes()


def test_a_retry_waits_as_long_as_the_server_asks(server, opened, pauses):
    server.faults = [429, 429]
    opened(f"{server.url}/a.zip")
    assert pauses == [7]


@pytest.mark.parametrize(("status", "message"), [(503, "even after retries: 503"), (403, "client's credentials")])
def test_an_outage_or_a_refusal_is_not_taken_for_a_missing_file(server, opened, status, message):
    server.faults = [status] * 100
    with pytest.raises(StorageError, match=message):
        opened(f"{server.url}/a.zip")


@pytest.mark.parametrize("url", ["{}/absent.zip", f"{HUB}/absent", f"{HUB}/absent.zip", "hf://datasets/me"])
def test_a_missing_root_is_not_retried(server, opened, pauses, url):
    with pytest.raises(stoker.ConfigError, match="does not exist"):
        opened(url.format(server.url))
    assert pauses == []


def test_a_server_without_ranges_is_named(server, opened, monkeypatch):
    monkeypatch.setattr(blob, "BLOCK", 1000)
    server.serves_ranges = False
    with pytest.raises(StorageError, match="cannot send a part of a file"):
        opened(f"{server.url}/a.zip")


@pytest.mark.parametrize("url", ["{}/a.zip", f"{HUB}/a.zip", f"{HUB}/photographs"])
def test_a_second_run_fetches_nothing_that_the_first_kept(server, opened, folder, url):
    assert contents(opened(url.format(server.url), keeps=True)) == contents(folder)
    server.sent_bytes = 0
    assert contents(opened(url.format(server.url), keeps=True)) == contents(folder)
    assert server.sent_bytes == 0


def test_a_small_read_from_the_hub_fetches_little_more_than_it_needs(server, opened):
    root = opened(f"{HUB}/a.zip")
    server.sent_bytes = 0
    assert len((root / "cat/6.bmp").read_bytes()) + 100 > server.sent_bytes


@pytest.mark.parametrize("url", ["{}/a.zip", f"{HUB}/a.zip", f"{HUB}/photographs"])
@pytest.mark.parametrize("keeps", [False, True])
def test_a_change_is_an_error_within_a_pass_and_is_read_by_the_next(server, opened, folder, url, keeps):
    root = opened(url.format(server.url), keeps)
    (root / "cat/0.bmp").read_bytes()
    assert storage.refresh() == (before := storage.refresh())
    pack(photographs(folder, seed=1), server.folder / "a.zip")
    with pytest.raises(StorageError, match="changed while it was in use"):
        (root / "cat/2.bmp").read_bytes()
    assert storage.refresh() != before
    assert contents(root) == contents(folder)


@pytest.mark.parametrize("url", ["{}/signed/a.zip", f"{HUB}/a.zip"])
def test_a_signed_url_that_a_server_redirects_to_is_in_no_message_log_or_cached_file(server, tmp_path, caplog, url):
    with caplog.at_level("INFO"):
        root = storage.open_root(url.format(server.url), stoker.Cache(tmp_path / "cache", keeps_remote=True), True)
        (root / "cat/0.bmp").read_bytes()
        server.refuses_signed = True
        with pytest.raises(StorageError) as raised:
            (root / "cat/2.bmp").read_bytes()
    cached = [file.read_text("latin-1") for file in (tmp_path / "cache").rglob("*") if file.is_file()]
    assert SIGNATURE not in "".join([*traceback.format_exception(raised.value), caplog.text, *cached])


def test_prefetched_files_are_fetched_once_for_any_thread_and_are_then_let_go(server, opened, folder):
    files = [str(file) for file in opened(f"{HUB}/photographs").glob("*/*")]
    first, second = storage.prefetch(files), storage.prefetch(files[:2])
    with first:
        thread = threading.Thread(target=lambda: [storage.open_bytes(file).read() for file in files])
        thread.start()
        thread.join()
    with second:
        assert storage.open_bytes(files[0]).read() in contents(folder).values()
    assert server.sent_bytes == sum(map(len, contents(folder).values()))
    assert not blob._requests


def test_prefetch_looks_at_no_path_while_nothing_is_remote():
    with storage.prefetch(pytest.fail("it was iterated") for _ in range(1)):
        assert not storage.has_remote()


def test_a_worker_refreshes_only_what_it_opened_itself(server, opened, folder, monkeypatch):
    inherited = opened(f"{HUB}/photographs") / "cat/0.bmp"
    monkeypatch.setitem(storage.mounts._mounts.makers, f"{HUB}/photographs", 0)
    before = [stoker.file_identity(file) for file in (inherited, f"{server.url}/a.zip/cat/0.bmp")]
    pack(photographs(folder, seed=1), server.folder / "a.zip")
    storage.refresh(inherited=False)
    assert [stoker.file_identity(identity[0]) == identity for identity in before] == [True, False]


def test_an_object_whose_name_is_no_path_stops_the_run(opened):
    fsspec.filesystem("memory").pipe({"/odd/cat/1.jpg": b"1", "/odd/cat/./2.jpg": b"2"})
    with pytest.raises(StorageError, match=r"has an object named 'cat/./2\.jpg'"):
        opened("memory://odd")

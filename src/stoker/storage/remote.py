"""Requests to an object store, through fsspec. A fault is a `StorageError`, so no sample is ever skipped for it."""

import functools
import itertools
import os
import re
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

import xxhash

from stoker.base.errors import ConfigError, StokerError, StorageError
from stoker.storage import s3
from stoker.storage.addresses import store_of

Result = TypeVar("Result")

REQUESTS_AT_ONCE = 32
"""In each process."""

_PAUSES_S = (0.2, 1.0)  # on top of the client's own retries
_VERSION_FIELDS = ("ETag", "etag", "generation", "md5Hash", "mtime", "last_modified", "Last-Modified", "created")
_SECRET_VARIABLE = re.compile("KEY|SECRET|TOKEN|PASSWORD")


class Listed(NamedTuple):
    name: str
    """From the listed folder. A folder's ends with a slash."""
    size: int
    version: int


class Mark(NamedTuple):
    """A page of a listing, and what it held."""

    url: str
    deep: bool
    token: str | None
    digest: int


class TooLongError(Exception):
    pass


class DeniedError(StorageError):
    pass


def listing(url: str, deep: bool, marks: list[Mark] | None = None, most_pages: int | None = None) -> Iterator[Listed]:
    """What lies in a folder, or all that lies below it, at one request for each page. Nothing if it is no folder.

    `marks` gets what `is_unchanged` needs.
    """
    token = None
    for _ in itertools.islice(itertools.count(), most_pages):
        entries, digest, following = _asked(url, functools.partial(_page, url, deep, token)) or ([], 0, None)
        if token and not digest:
            raise changed(url)
        if marks is not None:
            marks.append(Mark(url, deep, token, digest))
        yield from entries
        if not (token := following):
            return
    raise TooLongError


def is_unchanged(mark: Mark) -> bool:
    """Whether a page reads as it did. With its token known, it need not wait for the pages before it."""
    try:
        return _page(mark.url, mark.deep, mark.token, parses=False)[1] == mark.digest
    except FileNotFoundError:
        return not mark.digest
    except Exception:  # a token may expire. If the store is at fault, listing it again will say so
        return False


def pool() -> ThreadPoolExecutor:
    return _pool_of(os.getpid())


@functools.cache
def _pool_of(_process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(REQUESTS_AT_ONCE, "stoker-fetch")


def _page(url: str, deep: bool, token: str | None, parses: bool = True) -> tuple[list[Listed], int, str | None]:
    """Its entries, their digest and the next page's token. Other stores' clients give all their pages as one."""
    client = _client(url)
    if url.startswith(s3.SCHEMES):
        page = s3.Page(client, url, deep, token)
        found, following = page.parsed() if parses else ([], None)
        return _below(url, found), xxhash.xxh3_128_intdigest(page.content), following
    client.invalidate_cache()
    entries = _below(url, client.find(url, detail=True).values() if deep else client.ls(url, detail=True))
    return entries, xxhash.xxh3_128_intdigest(repr(sorted(entries)).encode()), None


def _below(url: str, found: Iterable[dict[str, Any]]) -> list[Listed]:
    folder, entries = _client(url)._strip_protocol(url).rstrip("/") + "/", []
    for info in found:
        if info["name"].startswith(folder) and (name := info["name"][len(folder) :]):
            is_folder = info["type"] == "directory" or name.endswith("/")
            entries.append(Listed(name.rstrip("/") + "/", 0, 0) if is_folder else _listed(url, name, info))
    return entries


def status(url: str) -> Listed | None:
    """None if it is no file."""
    info = _asked(url, lambda: _client(url).info(url))
    return _listed(url, "", info) if info and info["type"] == "file" else None


def read(url: str, version: int, start: int, length: int) -> bytes:
    """A range of the object, which must still have the `version` that was listed."""
    client = _client(url)

    def request() -> bytes | None:
        if url.startswith(s3.SCHEMES):
            content, info = s3.read(client, url, start, length)
        else:
            content, info = client.cat_file(url, start, start + length), client.info(url)
        if _version(info) not in (version, None):
            return None
        if len(content) != length:
            raise OSError(f"it sent {len(content):,} bytes in place of {length:,}")
        return bytes(content)

    if (content := _asked(url, request) if length else b"") is None:
        raise changed(url)
    return content


def changed(file: str) -> StorageError:
    return StorageError(f"{file} was changed or removed while it was in use. Start again once it is complete.")


def _listed(url: str, name: str, info: dict[str, Any]) -> Listed:
    if info.get("size") is None:
        raise StorageError(f"{url} tells no sizes of its files, so only an archive can be read from it. Check its URL.")
    # With nothing to tell a change by, no copy is trusted beyond this listing.
    return Listed(name, info["size"], _version(info) or uuid.uuid4().int >> 65)


def _version(info: dict[str, Any]) -> int | None:
    mark = next((info[field] for field in _VERSION_FIELDS if info.get(field)), None)
    mark = mark.timestamp() if isinstance(mark, datetime) else mark  # a client may give either, by the call
    return None if mark is None else xxhash.xxh3_64_intdigest(str(mark).strip('"').encode()) >> 1


def _asked(url: str, request: Callable[[], Result]) -> Result | None:
    """None if there is no such thing."""
    pauses = list(_PAUSES_S)
    while True:
        try:
            return request()
        except (FileNotFoundError, NotADirectoryError) as error:
            if not isinstance(error.__cause__, OSError):  # fsspec's HTTP client reports an outage in this way
                return None
            reason = _told(error.__cause__)
        except StokerError:
            raise
        except Exception as error:  # each client has errors of its own
            reason = _told(error)
            if isinstance(error, PermissionError) or "Credentials" in type(error).__name__:
                raise DeniedError(f"{url} cannot be read: {reason}. Check the client's credentials.") from None
        if not pauses:
            raise StorageError(f"{url} cannot be read, even after retries: {reason}. Check the store and the network.")
        time.sleep(pauses.pop(0))


def _told(error: BaseException) -> str:
    text = re.sub(r"(?<=://)[^/\s]*@|\?\S*=\S*", "", str(error) or type(error).__name__)
    for name, value in os.environ.items():
        if len(value) >= 8 and _SECRET_VARIABLE.search(name):
            text = text.replace(value, f"${name}")
    return text.rstrip(".")


def _client(url: str) -> Any:
    return _connect(store_of(url), os.getpid())


@functools.cache  # which also keeps a forked process from closing its parent's connections
def _connect(store: str, _process: int) -> Any:
    import fsspec

    protocol = store.partition(":")[0]
    options: dict[str, Any] = {"use_listings_cache": False, "skip_instance_cache": True}
    if store.startswith(s3.SCHEMES):
        own = fsspec.config.conf.get(protocol, {}).get("config_kwargs", {})
        options["config_kwargs"] = {"max_pool_connections": REQUESTS_AT_ONCE, **own}
    try:
        return fsspec.url_to_fs(store, **options)[0]
    except ImportError as error:
        remedy = "Run `pip install s3fs`" if store.startswith(s3.SCHEMES) else _told(error)
        raise ConfigError(f"The client for {protocol}:// is not installed. {remedy}.") from None
    except ValueError as error:
        raise ConfigError(f"Cannot read {store}: {_told(error)}.") from None
    except Exception as error:  # some clients connect at once
        raise StorageError(f"Cannot reach {store}: {_told(error)}.") from None

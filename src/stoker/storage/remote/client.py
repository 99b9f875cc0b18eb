"""Listing and reading a store. A fault is a `StorageError`, so no sample is ever skipped for it."""

import functools
import logging
import os
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

import xxhash

from stoker.base.errors import ConfigError, StokerError, StorageError
from stoker.storage.cache.folders import digest
from stoker.storage.remote import s3
from stoker.storage.urls import redacted, refuse_secrets, store_of

Result = TypeVar("Result")
Entries = dict[str, tuple[int, int]]
"""The size and the version for each name, from the listed folder. A folder's name ends with a slash."""

REQUESTS_AT_ONCE = 32  # in each process
PAUSES_S = (0.2, 1.0, 4.0, 10.0)  # between the tries of a request, on top of the client's own retries

_LONGEST_PAUSE_S = 60
_VERSION_FIELDS = "ETag etag blob_id generation md5Hash mtime last_modified Last-Modified created".split()  # noqa: SIM905


class Page(NamedTuple):
    """A page of a listing: how to ask for it again, and the checksum of what it held."""

    url: str
    deep: bool
    token: str | None
    checksum: str


class DeniedError(StorageError):
    pass


def pool() -> ThreadPoolExecutor:
    return _pool_of(os.getpid())


@functools.cache
def _pool_of(_process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(REQUESTS_AT_ONCE, "stoker-fetch")


def listing(url: str, deep: bool, token: str | None = None) -> Iterator[tuple[Entries, Page]]:
    """What lies in a folder, or with `deep` all below it, page by page. A folder that is not there is empty."""
    while True:
        entries, checksum, following = _retried(url, _page, deep, token) or ({}, "", None)
        if token and not checksum:
            raise changed(url)
        yield entries, Page(url, deep, token, checksum)
        if not (token := following):
            return


def seems_unchanged(page: Page) -> bool:
    """True only if it is as it was. Otherwise a new listing must tell."""
    with suppress(Exception):
        if page.url.startswith(s3.SCHEMES):
            client = _connect(store_of(page.url), os.getpid(), signature_version="s3v4")
            return s3.page_checksum(client, page.url, page.deep, page.token) == page.checksum
    return False


def status(url: str) -> tuple[int, int] | None:
    """The size and the version, or None if it is no file."""
    info = _retried(url, _info)
    return _size_and_version(url, info) if info and info["type"] == "file" else None


def read(url: str, version: int, start: int, length: int) -> bytes:
    """A range of an object, which must still have the `version` that was listed."""
    if (content := _retried(url, _range, version, start, length)) is None:
        raise changed(url)
    return content


def changed(file: str) -> StorageError:
    return StorageError(f"{file} was changed while it was in use, or removed. Start again once it is complete.")


def _page(client: Any, url: str, deep: bool, token: str | None) -> tuple[Entries, str, str | None]:
    from fsspec.core import strip_protocol

    if url.startswith(s3.SCHEMES):
        found, checksum, token = s3.page(client, url, deep, token)
    else:
        client.invalidate_cache()
        found, checksum = client.find(url, detail=True).values() if deep else client.ls(url, detail=True), ""
    folder, entries = strip_protocol(url).rstrip("/") + "/", {}
    for info in found:
        if info["name"].startswith(folder) and (name := info["name"][len(folder) :]):
            is_folder = info.get("type") == "directory" or name.endswith("/")
            entries[name.rstrip("/") + "/" * is_folder] = (0, 0) if is_folder else _size_and_version(url, info)
    return entries, checksum or digest(sorted(entries.items())), token


def _info(client: Any, url: str) -> Any:
    if url.startswith("hf://"):
        return client.info(url, refresh=True, expand_info=True)  # or it may leave out what tells the version
    client.invalidate_cache()
    return client.info(url)


def _range(client: Any, url: str, version: int, start: int, length: int) -> bytes | None:
    if url.startswith(s3.SCHEMES):
        content, info = s3.read(client, url, start, length)
    elif url.startswith("hf://") and not url.startswith("hf://buckets/"):
        from huggingface_hub import get_hf_file_metadata

        content = client.cat_file(url, start, start + length, cache_type="none")
        # Its `info` comes from a listing that it remembers, and the Hub allows far fewer listings than downloads.
        info = {"etag": get_hf_file_metadata(client.url(url), token=client.token).etag}
    else:
        content, info = client.cat_file(url, start, start + length), _info(client, url)
    if _version(info) not in (version, None):
        return None
    if len(content) > length:
        raise StorageError(f"{url} is on a server that cannot send a part of a file. Download it, and give its path.")
    if len(content) < length:
        raise OSError(f"it sent {len(content):,} bytes in place of {length:,}")
    return bytes(content)


def _size_and_version(url: str, info: dict[str, Any]) -> tuple[int, int]:
    if info.get("size") is None:
        raise StorageError(f"{url} tells no sizes of its files, so only an archive can be read from it. Check its URL.")
    return info["size"], _version(info) or uuid.uuid4().int >> 65  # without one, no copy outlasts this listing


def _version(info: dict[str, Any]) -> int | None:
    """On the Hugging Face Hub, a large file's ETag is its SHA-256, and another's is its `blob_id`."""
    mark = (info.get("lfs") or {}).get("sha256") or next(filter(None, map(info.get, _VERSION_FIELDS)), None)
    mark = mark.timestamp() if isinstance(mark, datetime) else mark  # a client may give either, by the call
    return None if mark is None else xxhash.xxh3_64_intdigest(str(mark).strip('"').encode()) >> 1


def _retried(url: str, request: Callable[..., Result], *arguments: Any) -> Result | None:
    """`request(client, url, *arguments)`, or None if there is no such thing."""
    client, pauses = _connect(store_of(url), os.getpid()), list(PAUSES_S)
    while True:
        try:
            return request(client, url, *arguments)
        except StokerError:
            raise
        except Exception as raised:  # each client has errors of its own
            # fsspec's HTTP client reports every fault as a missing file.
            error = (raised.__cause__ if url.startswith("http") else None) or raised
        response = getattr(error, "response", error)
        code = getattr(response, "status", None) or getattr(response, "status_code", None)
        if isinstance(error, FileNotFoundError | NotADirectoryError) or code in (404, 410, 416):
            return None
        if isinstance(error, PermissionError) or code in (401, 403) or "Credentials" in type(error).__name__:
            raise DeniedError(f"{url} cannot be read: {redacted(error)}. Check the client's credentials.")
        if url.startswith("hf://") and url.count("/") < 3 + url.startswith(("hf://datasets", "hf://spaces")):
            return None  # above the repositories, where nothing can be listed
        if not pauses:
            raise StorageError(f"{url} cannot be read, even after retries: {redacted(error)}. Check the network.")
        asked = str((getattr(response, "headers", None) or {}).get("Retry-After"))
        time.sleep(max(pauses.pop(0), min(int(asked), _LONGEST_PAUSE_S) if asked.isdecimal() else 0))


@functools.cache  # which also keeps a forked process from closing its parent's connections
def _connect(store: str, _process: int, **s3_config: str) -> Any:
    import fsspec

    refuse_secrets(store)
    protocol = store.partition(":")[0]
    options: dict[str, Any] = {"use_listings_cache": protocol == "hf", "skip_instance_cache": True}
    if store.startswith(s3.SCHEMES):
        own = fsspec.config.conf.get(protocol, {}).get("config_kwargs", {})
        options["config_kwargs"] = {"max_pool_connections": REQUESTS_AT_ONCE, **s3_config, **own}
    for name in ("httpx", "httpx2"):  # they log each request, with the signed URL that it was redirected to
        logging.getLogger(name).setLevel(logging.WARNING)
    try:
        return fsspec.url_to_fs(store, **options)[0]
    except ImportError as error:
        remedy = "Run `pip install s3fs`" if store.startswith(s3.SCHEMES) else redacted(error)
        raise ConfigError(f"The client for {protocol}:// is not installed. {remedy}.") from None
    except Exception as error:  # an unknown scheme, or a client that connects at once
        raise ConfigError(f"Cannot read {store}: {redacted(error)}.") from None

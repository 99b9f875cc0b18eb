"""The requests to S3 for which fsspec's general calls cost too much. They use s3fs's public `call_s3` and `s3`."""

import html
import re
from typing import Any
from urllib.parse import unquote_plus

from stoker.storage.cache.folders import digest

SCHEMES = ("s3://", "s3a://")

_FIELDS = ("<Key>", "<ETag>", r"<CommonPrefixes>\s*<Prefix>", "<IsTruncated>")


def read(client: Any, url: str, start: int, length: int) -> tuple[bytes, dict[str, Any]]:
    """A range and its object's details. `cat_file` drops the ETag, and asking for it would double the requests."""
    from fsspec.asyn import sync

    bucket, key, _ = client.split_path(url)
    span = f"bytes={start}-{start + length - 1}"
    response = client.call_s3("get_object", Bucket=bucket, Key=key, Range=span, **client.req_kw)
    return sync(client.loop, response["Body"].read), response


def page(client: Any, url: str, deep: bool, token: str | None) -> tuple[list[dict[str, Any]], str, str | None]:
    """A page of a listing: its entries in fsspec's form, their checksum, and the next page's token.

    `find` would hold over a kilobyte for each object, and could not be stopped early.
    """
    response = client.call_s3("list_objects_v2", **(query := _query(client, url, deep, token)))
    files, folders = response.get("Contents", []), [entry["Prefix"] for entry in response.get("CommonPrefixes", [])]
    keys, tags = [file["Key"] for file in files], [file.get("ETag", "") for file in files]
    entries = [{"name": f"{query['Bucket']}/{file['Key']}", "size": file["Size"], **file} for file in files]
    entries += [{"name": f"{query['Bucket']}/{folder}"} for folder in folders]
    checksum = digest("\n".join([*keys, *tags, *folders, str(response["IsTruncated"]).lower()]))
    return entries, checksum, response["NextContinuationToken"] if response["IsTruncated"] else None


def page_checksum(client: Any, url: str, deep: bool, token: str | None) -> str:
    """The checksum that `page` would give, at a small part of its cost, which matters before each pass.

    The client takes 0.1 ms to parse an entry, so here it only signs the request.
    """
    from urllib.request import urlopen

    from fsspec.asyn import sync

    query = _query(client, url, deep, token)
    with urlopen(sync(client.loop, client.s3.generate_presigned_url, "list_objects_v2", query, 60), timeout=10) as file:
        xml = file.read().decode()
    texts = [text for field in _FIELDS for text in re.findall(f"{field}([^<]*)", xml)]
    return digest(unquote_plus(html.unescape("\n".join(texts))))


def _query(client: Any, url: str, deep: bool, token: str | None) -> dict[str, str]:
    bucket, key, _ = client.split_path(url)
    query = {"Bucket": bucket, "Prefix": key and f"{key}/", "Delimiter": "" if deep else "/", **client.req_kw}
    return query | ({"ContinuationToken": token} if token else {})

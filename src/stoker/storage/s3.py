"""The two requests to S3 for which s3fs's own calls cost too much. Its client still signs, sends and retries them."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote_plus
from xml.etree import ElementTree

SCHEMES = ("s3://", "s3a://")

_TOKEN = re.compile(rb"<(Next)?ContinuationToken>[^<]*")


def read(client: Any, url: str, start: int, length: int) -> tuple[bytes, dict[str, Any]]:
    """`cat_file` drops the ETag that comes with the bytes, and asking for it would double the requests."""
    from fsspec.asyn import sync

    async def request() -> tuple[bytes, dict[str, Any]]:
        bucket, key, _ = client.split_path(url)
        span = f"bytes={start}-{start + length - 1}"
        response = await client._call_s3("get_object", Bucket=bucket, Key=key, Range=span, **client.req_kw)
        try:
            return await response["Body"].read(), response
        finally:
            response["Body"].close()

    answer: tuple[bytes, dict[str, Any]] = sync(client.loop, request)
    return answer


class Page:
    """One page of a listing, left as XML: the client takes longer to parse an entry than a photograph to decode."""

    def __init__(self, client: Any, url: str, deep: bool, token: str | None) -> None:
        from fsspec.asyn import sync

        self._bucket, key, _ = client.split_path(url)
        options = {"Bucket": self._bucket, "Prefix": f"{key}/" if key else "", "Delimiter": "" if deep else "/"}
        self._xml: bytes = sync(client.loop, _xml_of, client, options | ({"ContinuationToken": token} if token else {}))

    @property
    def content(self) -> bytes:
        """What is the same each time that an unchanged page is asked for."""
        return _TOKEN.sub(b"", self._xml)

    def parsed(self) -> tuple[list[dict[str, Any]], str | None]:
        """Its entries in fsspec's form, and the token of the next page."""
        root = ElementTree.fromstring(self._xml)
        space = root.tag.removesuffix("ListBucketResult")
        if space == root.tag:
            raise OSError("its answer is no listing")
        is_cut = root.findtext(f"{space}IsTruncated") == "true"
        if is_cut and not root.findtext(f"{space}NextContinuationToken"):
            raise OSError("its listing breaks off")
        return list(self._entries(root, space)), root.findtext(f"{space}NextContinuationToken") if is_cut else None

    def _entries(self, root: ElementTree.Element, space: str) -> Iterator[dict[str, Any]]:
        decode = unquote_plus if root.findtext(f"{space}EncodingType") == "url" else str
        for folder in root.iterfind(f"{space}CommonPrefixes/{space}Prefix"):
            yield {"name": f"{self._bucket}/{decode(folder.text or '')}", "type": "directory"}
        for entry in root.iterfind(f"{space}Contents"):
            name, size = decode(entry.findtext(f"{space}Key", "")), int(entry.findtext(f"{space}Size", ""))
            version = entry.findtext(f"{space}ETag")
            yield {"name": f"{self._bucket}/{name}", "type": "file", "size": size, "ETag": version}


async def _xml_of(client: Any, options: dict[str, str]) -> bytes:
    await client.set_session()
    events = (await client.get_s3(options["Bucket"])).meta.events
    events.register("before-parse.s3.ListObjectsV2", _keep_xml, unique_id="stoker")
    xml: bytes = (await client._call_s3("list_objects_v2", **options, **client.req_kw))["Xml"]
    return xml


def _keep_xml(response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: Any) -> None:
    if response_dict["status_code"] == 200:
        customized_response_dict["Xml"], response_dict["body"] = response_dict["body"], b"<ListBucketResult/>"

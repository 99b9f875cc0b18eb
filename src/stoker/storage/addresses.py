"""URLs, as the names of files."""

import os
import re
from pathlib import Path

from stoker.base.errors import ConfigError

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+]+://")
_SECRET = re.compile(r"://[^/:@]*:(?!\d+/)[^@]*@|://[^?]*\?[^=]*=")


def is_url(path: object) -> bool:
    """Whether `path` is a URL, such as `s3://bucket/prefix`."""
    return _URL.match(str(path)) is not None


def store_of(url: str) -> str:
    """Such as `s3://bucket`."""
    return "/".join(url.split("/")[:3])


def refuse_secrets(text: str) -> None:
    """A path ends up in logs, saved configs and checkpoints. The message therefore does not repeat it."""
    if _SECRET.search(text):
        raise ConfigError(
            "A URL must hold no password, token or query, since it is logged and saved. Put credentials where the "
            "client looks for them, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or ~/.aws/credentials."
        )


def anchored(path: str | os.PathLike[str]) -> str:
    """A URL, or an absolute path."""
    text = os.fspath(path).removeprefix("file://")
    if is_url(text):
        refuse_secrets(text)
        return text.rstrip("/")
    return str(Path(text).expanduser().absolute())

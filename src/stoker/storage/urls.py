"""URLs as the names of files, and keeping credentials out of whatever is logged or saved."""

import os
import re
from pathlib import Path

from stoker.base.errors import ConfigError

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+]+://")
_SCHEME = re.compile(r"(\w{0,20})://|\b(https?|ftp|s3):/", re.IGNORECASE)  # `Path` leaves one slash of the two
_PASSWORD_OR_QUERY = re.compile(r"[^/:@\[]*:(?!\d+[/\s])[^@]*@|.*?[?#](?:[^\s?#=]*=|[\w-]{16})", re.DOTALL)
_USER = re.compile(r"[^/@\s]+@")
_HAVE_USERS = re.compile(r"abfss?|adl|az|wasbs?|oci|s?ftp|ssh|smb|(web)?hdfs|mysql|postgresql")
_SECRET_VARIABLE = re.compile("KEY|SECRET|TOKEN|PASSWORD")


def is_url(path: object) -> bool:
    """Whether `path` is a URL, such as `s3://bucket/prefix`.

    Args:
        path: A string or a path.
    """
    return _URL.match(str(path)) is not None


def store_of(url: str) -> str:
    """The scheme and the host, such as `s3://bucket`."""
    return "/".join(url.split("/")[:3])


def refuse_secrets(text: str) -> None:
    """Raise `ConfigError` if any URL in `text` holds a password, a token or a query. The message does not repeat it."""
    parts = _SCHEME.split(text) if ":/" in text else []
    for scheme, collapsed, rest in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        if _PASSWORD_OR_QUERY.match(rest) or (_USER.match(rest) and not _HAVE_USERS.fullmatch(collapsed or scheme)):
            raise ConfigError(
                "A URL must hold no password, token or query, since it is logged and saved. Put credentials where the "
                "client looks for them, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, ~/.aws or HF_TOKEN."
            ) from None  # an error that is being handled may name it


def redacted(error: BaseException) -> str:
    """A client's message, which may quote a signed URL that it was redirected to, or a credential."""
    text = re.sub(r"(?<=://)[^/\s]*@|\?\S*=\S*", "", str(error) or type(error).__name__)
    for name, value in os.environ.items():
        if len(value) >= 8 and _SECRET_VARIABLE.search(name):
            text = text.replace(value, f"${name}")
    return text.rstrip(".")


def anchored(path: str | os.PathLike[str]) -> str:
    """A URL, or an absolute path."""
    refuse_secrets(text := os.fspath(path).removeprefix("file://"))
    return text.rstrip("/") if is_url(text) else str(Path(text).expanduser().absolute())

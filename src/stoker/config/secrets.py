"""Keeping a URL's password or token out of run folders, logs and reports."""

import re

from stoker.base.errors import ConfigError
from stoker.storage import refuse_secrets


def check_secrets(text: str, key: str) -> None:
    """Raise an error that names `key`, and does not repeat `text`."""
    try:
        refuse_secrets(text)
    except ConfigError as error:
        raise ConfigError(f"{without_secrets(key)}: {error}") from None


def without_secrets(text: str) -> str:
    """For text that does not come from the config, such as a library's error or an earlier release's run."""

    def shown(url: re.Match[str]) -> str:
        try:
            refuse_secrets(f"scheme{url[0]}")
        except ConfigError:
            return "://(hidden)"
        return url[0]

    return re.sub(r'://[^\s"\\]+', shown, text)

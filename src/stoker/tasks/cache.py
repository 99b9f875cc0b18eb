"""`task=cache`."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from stoker.storage import Cache, default_folder
from stoker.storage.cache.budget import size_on_disk

_DIGEST = "[0-9a-f]" * 32
# Only Stoker's own names, since cache.dir may be a folder with other things in it.
_PATTERNS = {
    "media": [f"media/??/{_DIGEST}", "media/partial/.*.partial", "media/used"],
    "all": [
        f"indexes/??/{_DIGEST}",
        f"indexes/??/.{_DIGEST}.*.partial",
        f"videos/??/{_DIGEST}",
        f"*/{_DIGEST}/.manifest.json",
        f"*/{_DIGEST}.*.partial",
    ],
}


@dataclass
class CacheReport:
    """Show what the cache holds, or clear it. Whatever is cleared is built again when it is needed.

    Args:
        clear: `media` removes decoded media and fetched files. `all` also removes indexes, unpacked archives and
            demo data.
    """

    clear: Literal["media", "all"] | None = None

    def report(self, settings: Mapping[str, Any], *_: object) -> str:
        cache = Cache(settings["cache"]["dir"] or default_folder())
        if not cache.root.is_dir():
            return f"There is no cache in {cache.root}: the folder does not exist."
        lines = [f"The cache is in {cache.root}, with room for {settings['cache']['max_gb']} GB of decoded media."]
        for kind, title in (("media", "decoded media"), ("all", "indexes and demo data")):
            found = [path for pattern in _PATTERNS[kind] for path in cache.root.glob(pattern)]
            entries = [path.parent if path.name == ".manifest.json" else path for path in found]
            files = [file for entry in entries for file in (entry.rglob("*") if entry.is_dir() else [entry])]
            megabytes, clears = sum(map(size_on_disk, files)) / 1e6, self.clear in (kind, "all")
            with cache.writing():
                for entry in entries if clears else []:
                    shutil.rmtree(entry) if entry.is_dir() else entry.unlink(missing_ok=True)
            lines.append(f"  {title}: {megabytes:,.1f} MB{', now cleared' if clears else ''}")
        return "\n".join(lines if self.clear else [*lines, "Clear it with task.clear=media or task.clear=all."])

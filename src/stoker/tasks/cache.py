"""`task=cache`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from stoker.storage import usage
from stoker.storage.cache import Cache, default_folder


@dataclass
class CacheReport:
    """Show what the cache holds, or clear it. Whatever is cleared is built again when it is needed."""

    clear: Literal["media", "all"] | None = None

    def report(self, settings: Mapping[str, Any], *_: object) -> str:
        cache = Cache(Path(settings["cache"]["dir"] or default_folder()).expanduser())
        if not cache.root.is_dir():
            return f"There is no cache in {cache.root}: the folder does not exist."
        lines = [f"The cache is in {cache.root}, with room for {settings['cache']['max_gb']} GB of decoded media."]
        for kind, title in (("media", "decoded media"), ("indexes", "indexes and demo data")):
            entries = usage.entries(cache.root, kind)
            megabytes = sum(map(usage.size_of, entries)) / 1e6
            clears = self.clear in (kind, "all")
            with cache.writing():
                for entry in entries if clears else []:
                    usage.remove(entry)
            lines.append(f"  {title}: {megabytes:,.1f} MB{', now cleared' if clears else ''}")
        return "\n".join(lines if self.clear else [*lines, "Clear it with task.clear=media or task.clear=all."])

"""What the cache holds."""

import shutil
from pathlib import Path

_DIGEST = "[0-9a-f]" * 32
# Only Stoker's own names, since cache.dir may be a folder with other things in it.
_PATTERNS = {
    "media": [f"media/??/{_DIGEST}", "media/partial/.*.partial", "media/used"],
    "indexes": [f"videos/??/{_DIGEST}", f"*/{_DIGEST}/.manifest.json"],
}


def entries(root: Path, kind: str) -> list[Path]:
    """The files and folders of `media`, or of `indexes`, which include demo data."""
    found = (path for pattern in _PATTERNS[kind] for path in root.glob(pattern))
    return [path.parent if path.name == ".manifest.json" else path for path in found]


def size_of(entry: Path) -> int:
    return sum(file.stat().st_size for file in (entry.rglob("*") if entry.is_dir() else [entry]))


def remove(entry: Path) -> None:
    if entry.is_dir():
        shutil.rmtree(entry)
    else:
        entry.unlink(missing_ok=True)

"""Where bytes come from, and the cache.

A path names a plain file, or a `Member` of a `Table`: a range of a `Blob`, which is one version of a file or of a
remote object. `mounts` finds the table, which `archives/` makes for an archive and `remote/` lists for a store.
`access` reads any of them, and `paths` shows them as folders.
"""

from stoker.storage.access import (
    Bytes,
    MemoryFile,
    file_identity,
    file_name,
    local_file,
    map_file,
    open_bytes,
    prefetch,
    read_ahead,
)
from stoker.storage.archives.shards import is_visible
from stoker.storage.blocks import Blocks, reading_from
from stoker.storage.cache.entries import CacheEntry, remembered
from stoker.storage.cache.folders import Cache, default_folder, digest
from stoker.storage.cache.frames import CachedFrames
from stoker.storage.files import FileFinder, read_lines, read_text, visible_entries
from stoker.storage.mounts import Snapshot, has_remote, refresh
from stoker.storage.output import locked, replacing, write_csv, writing
from stoker.storage.paths import as_path, known_path, scan_folder
from stoker.storage.ranges import RangeFile
from stoker.storage.roots import open_root
from stoker.storage.urls import anchored, is_url, refuse_secrets

"""Keeps what the tools printed, by a digest of all that went in. Its folder is safe to delete."""

import os
import tempfile
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_KEEP_SECONDS = 7 * 24 * 3600  # Since an entry was last used.


def folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "deletionguard/rendered")


class RenderCache:
    def __init__(self) -> None:
        self._folder = folder()
        with suppress(OSError):
            for entry in self._folder.iterdir():
                if entry.stat().st_mtime < time.time() - _KEEP_SECONDS:
                    entry.unlink()

    def get(self, key: str, render: Callable[[], bytes]) -> bytes:
        """Renders anew if the entry is missing or damaged. Only the user can read what is stored."""
        entry = self._folder / key
        with suppress(OSError, zlib.error):
            os.utime(entry)
            return zlib.decompress(entry.read_bytes())
        output = render()
        with suppress(OSError):
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as partial:
                partial.write(zlib.compress(output, 1))
            os.replace(partial.name, entry)
        return output

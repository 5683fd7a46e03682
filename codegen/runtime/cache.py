"""The bounded cache of machine code on disk."""

from __future__ import annotations

import contextlib
import hashlib
import os
from pathlib import Path

import platformdirs

DISK_LIMIT = 256 << 20
_CHECKSUM = hashlib.sha256().digest_size


def compute_digest(*texts: str) -> str:
    """A name for what these texts determine."""
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:32]


def _compute_checksum(name: str, data: bytes) -> bytes:
    return hashlib.sha256(name.encode() + data).digest()


def _get_private_directory() -> Path:
    """The cache holds code that we run, so nobody else may be able to write there."""
    path = Path(os.environ.get("JITARRAYS_CACHE_DIR") or platformdirs.user_cache_dir("jitarrays"), "kernels")
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = path.stat()
    # Windows has no user ids or mode bits: there, `mkdir` has restricted the access control list.
    if hasattr(os, "geteuid") and (status.st_uid != os.geteuid() or status.st_mode & 0o022):
        raise PermissionError(f"{path} is not private")
    return path


def load(name: str) -> bytes | None:
    """What `save` stored, if it is there and whole."""
    try:
        path = _get_private_directory() / name
        content = path.read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # eviction goes by this
    data = content[_CHECKSUM:]
    return data if content[:_CHECKSUM] == _compute_checksum(name, data) else None


def save(name: str, data: bytes) -> None:
    """Store `data` if the disk allows. A torn write fails its checksum, and is then written again."""
    with contextlib.suppress(OSError):
        directory = _get_private_directory()
        (directory / name).write_bytes(_compute_checksum(name, data) + data)
        if int(name[:2], 16) == 0:  # about one write in 256
            _evict(directory)


def _evict(directory: Path) -> None:
    # There may be 100,000 files, and a `Path` and a `stat_result` for each would take 100 MB.
    with os.scandir(directory) as entries:
        files = [(entry.stat().st_mtime, entry.stat().st_size, entry.name) for entry in entries]
    total_size = 0
    for _, size, name in sorted(files, reverse=True):
        total_size += size
        if total_size > DISK_LIMIT:
            (directory / name).unlink(missing_ok=True)

"""Exporting device memory to other libraries, and importing theirs. They work on streams of their own."""

from __future__ import annotations

from typing import Any

from codegen.cuda.device import get_device
from codegen.cuda.errors import raise_if_poisoned
from codegen.cuda.memory import released_exports, wait_for_all_streams, wrap_external_memory

__all__ = ["ExportedBuffer", "get_stream_handle", "wait_for_all_streams", "wrap_external_memory"]


class ExportedBuffer:
    """Keeps a finished buffer for another library, and out of our pool until that library's work is done."""

    def __init__(self, buffer: Any) -> None:
        self._buffer, self._released = buffer, released_exports
        raise_if_poisoned(buffer)
        wait_for_all_streams()

    def __del__(self) -> None:
        self._released.append(self._buffer)


def get_stream_handle() -> int:
    """The handle of our stream."""
    return int(get_device().stream)

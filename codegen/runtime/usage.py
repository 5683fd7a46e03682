"""How much memory the buffers of all backends occupy."""

from dataclasses import dataclass


@dataclass(slots=True)
class MemoryUsage:
    """Each buffer adds its capacity when it is allocated, and subtracts it when it is freed."""

    live_bytes: int = 0


usage = MemoryUsage()

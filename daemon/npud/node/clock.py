"""The node's time."""

from __future__ import annotations

import math
import time
from collections.abc import Callable


class Clock:
    """Unix seconds that never stand still or step, so that two readings always tell which came first."""

    def __init__(self, monotonic: Callable[[], float] = time.monotonic, unix_s: float | None = None) -> None:
        self._monotonic = monotonic
        self._offset_s = (time.time() if unix_s is None else unix_s) - monotonic()
        self._last = -math.inf

    def now(self) -> float:
        self._last = max(self.peek(), math.nextafter(self._last, math.inf))
        return self._last

    def peek(self) -> float:
        """For other threads, and for what needs no order."""
        return self._monotonic() + self._offset_s

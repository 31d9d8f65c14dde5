"""Two small ways of waiting."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from npuhal.workers.deadlines import Deadlines


class Backoff:
    """Spaces out attempts that keep proving useless."""

    def __init__(self, deadlines: Deadlines) -> None:
        self._deadlines = deadlines
        self.forget()

    def forget(self) -> None:
        self._pause_s = self._deadlines.retry_s
        self._due_at_s = 0.0

    @property
    def remaining_s(self) -> float:
        return max(0.0, self._due_at_s - time.monotonic())

    def attempted(self) -> None:
        self._due_at_s = time.monotonic() + self._pause_s
        self._pause_s = min(self._pause_s * 2, self._deadlines.max_retry_s)


class Turns:
    """One call at a time across all workers, for npu-smi. A call that overstays is no longer waited for."""

    def __init__(self, *, needed: bool) -> None:
        self._lock = asyncio.Lock() if needed else None

    @asynccontextmanager
    async def take(self, limit_s: float) -> AsyncIterator[None]:
        lock = self._lock
        if lock is None:
            yield
            return
        await lock.acquire()
        held = True

        def release() -> None:
            nonlocal held
            if held:
                held = False
                lock.release()

        timer = asyncio.get_running_loop().call_later(limit_s, release)
        try:
            yield
        finally:
            timer.cancel()
            release()

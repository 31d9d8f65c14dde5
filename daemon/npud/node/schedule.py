"""Starts each job that the core wants when it is due, and never twice at once."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from typing import Any

from npud.core.jobs import Job, Query, ReleaseDriver, Want

# A periodic job may start this much early, so that polls share one wake-up.
EARLY_SHARE, MAX_EARLY_S = 0.1, 0.5


class Schedule:
    def __init__(
        self,
        perform: Callable[[Job, float], Coroutine[Any, Any, None]],
        on_end: Callable[[BaseException | None], None],
    ) -> None:
        self._perform = perform
        self._on_end = on_end
        self._wants: Sequence[Want] = ()
        self._started: dict[Job, float] = {}
        self._running: dict[Job, asyncio.Task[None]] = {}

    def want(self, wants: Sequence[Want]) -> None:
        self._wants = wants
        kept = {want.job for want in wants}.union(self._running)
        self._started = {job: at for job, at in self._started.items() if job in kept}

    def launch(self, now: float) -> float:
        """Returns when the next job is due."""
        next_at = math.inf
        for want in self._wants:
            if want.job in self._running:
                continue
            last_started = self._started.get(want.job)
            due_at = want.due_at(last_started)
            early_s = 0 if last_started is None else min((due_at - last_started) * EARLY_SHARE, MAX_EARLY_S)
            if due_at - early_s <= now:
                self._start(want.job, now)
            else:
                next_at = min(next_at, due_at)
        return next_at

    async def stop(self) -> None:
        self._wants = ()
        tasks = list(self._running.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _start(self, job: Job, now: float) -> None:
        if isinstance(job, ReleaseDriver):
            # Any of these would load the library again.
            for other, task in self._running.items():
                if isinstance(other, Query):
                    task.cancel()
        self._started[job] = now
        self._running[job] = asyncio.create_task(self._perform(job, now), name=type(job).__name__)
        self._running[job].add_done_callback(partial(self._ended, job))

    def _ended(self, job: Job, task: asyncio.Task[None]) -> None:
        del self._running[job]
        self._on_end(None if task.cancelled() else task.exception())

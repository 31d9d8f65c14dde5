"""Starts and ends workers, and holds what all of them share."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from pathlib import Path

from npuhal.errors import Hung
from npuhal.workers.abandoned import Abandoned
from npuhal.workers.deadlines import Deadlines
from npuhal.workers.locks import ChipLocks
from npuhal.workers.process import Worker
from npuhal.workers.spec import BackendSpec
from npuhal.workers.wire import Role


class Launcher:
    def __init__(
        self, spec: BackendSpec, lock_dir: Path, deadlines: Deadlines, on_call: Callable[[str, float], None]
    ) -> None:
        self.spec = spec
        self.deadlines = deadlines
        self.on_call = on_call
        self.locks = ChipLocks(lock_dir)
        self.abandoned = Abandoned()
        self.workers: set[Worker] = set()

    async def start(self, role: Role) -> Worker:
        """A worker that has loaded the driver."""
        if not await self.abandoned.has_room(role):
            raise Hung("earlier workers are stuck in the driver and cannot be killed. Reboot if this lasts.")
        worker = Worker(self.spec, role)
        self.workers.add(worker)
        try:
            await worker.opened(self.deadlines.open_s)
        except BaseException:
            self.end(worker, role)
            raise
        return worker

    def end(self, worker: Worker, cause: Hashable) -> None:
        self.workers.discard(worker)
        worker.kill()
        self.abandoned.add(worker.process, cause)

"""A reset, as its worker carries it out.

The worker replies twice: just before it calls the driver, and when the call returns. Whatever goes wrong
before the first reply, nothing was reset. It keeps its own deadlines, because it may outlive the daemon.
"""

from __future__ import annotations

import json
import signal
import threading
from collections.abc import Callable
from dataclasses import dataclass

from npuhal.backend import Backend
from npuhal.codec import decode
from npuhal.errors import Busy, HalError, Hung
from npuhal.model import ResetPlan
from npuhal.workers import wire
from npuhal.workers.spec import BackendSpec


@dataclass(frozen=True)
class Order:
    plan: ResetPlan
    open_s: float
    check_s: float
    reset_s: float


class Resetter:
    def __init__(self, spec: BackendSpec, send: Callable[[bytes], None], die: Callable[[], None]) -> None:
        self._spec = spec
        self._send = send
        self._die = die
        self._stage = 0
        self._advancing = threading.Lock()

    def run(self, request: bytes) -> None:
        order = decode(Order, json.loads(request)[1])
        self._allow(order.open_s, "loading the driver")
        backend = self._spec.open()
        backend.chip_ids()
        self._allow(order.check_s, "the last look for processes")
        _require_idle(backend, order.plan)
        self._allow(order.reset_s, "the reset")
        # An interrupted reset can leave chips off the bus.
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        # This raises if the daemon has died, and with it the fence that keeps new pods off the chips.
        self._send(wire.result(None))
        backend.reset(order.plan)
        self._send(wire.result(None))

    def _allow(self, limit_s: float, stage: str) -> None:
        """Begin a stage. If no other has begun by the limit, the process ends."""
        with self._advancing:
            self._stage += 1
        late = Hung(f"{stage} did not finish within {limit_s:g} s")
        timer = threading.Timer(limit_s, self._give_up, (self._stage, late))
        timer.daemon = True
        timer.start()

    def _give_up(self, stage: int, error: Hung) -> None:
        with self._advancing:
            if stage == self._stage:
                try:
                    self._send(wire.failure(error))
                finally:
                    self._die()


def _require_idle(backend: Backend, plan: ResetPlan) -> None:
    for chip in sorted({*plan.chips, *plan.calls}):
        try:
            processes = backend.processes(chip)
        except HalError as error:
            raise Busy(f"the processes on chip {chip} cannot be read: {error}") from error
        if processes:
            raise Busy(f"chip {chip} is in use by process {', '.join(str(each.pid) for each in processes)}")

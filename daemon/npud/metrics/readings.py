"""Telemetry, collected after each scrape for the next one. No scrape waits, and none means no reading."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import re
import time
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from npud.core.snapshot import Snapshot, Status
from npud.metrics.hccn import read_port
from npud.node.ports import NodeView, Sample
from npuhal.model import PhysicalId

T = TypeVar("T")

MAX_AGE_S = 150  # scrapes two minutes apart still find a reading
DRIVER_PERIOD_S = 1  # however many scrape
PORT_PERIOD_S = 55  # one round starts six processes for each chip

_LEFT_ALONE = (Status.UNREACHABLE, Status.PAUSED, Status.RESETTING, Status.BOOTING)
_CONTAINER_ID = re.compile(rb"[0-9a-f]{64}")

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Reading:
    """What is known of one chip beyond the snapshot."""

    sample: Sample = field(default_factory=lambda: Sample(None, None))
    age_s: float | None = None  # of the sample
    containers: Mapping[int, str] = field(default_factory=dict)  # the runtime's id, by pid
    port: Mapping[str, float] = field(default_factory=dict)  # by metric


class Readings:
    def __init__(
        self, node: NodeView, hccn_tool: str | None, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._node = node
        self._hccn_tool = hccn_tool
        self._samples = _Cache(self._read_sample, DRIVER_PERIOD_S, clock)
        self._ports = _Cache(self._read_port, PORT_PERIOD_S, clock)

    def of(self, snapshot: Snapshot, chip: PhysicalId) -> Reading:
        """Thread-safe."""
        if not _may_sample(snapshot, chip):
            return Reading()
        port = found[0] if (found := self._ports.fresh(chip)) else {}
        if not (sampled := self._samples.fresh(chip)):
            return Reading(port=port)
        (sample, containers), age_s = sampled
        return Reading(sample=sample, age_s=age_s, containers=containers, port=port)

    def refresh(self) -> None:
        snapshot = self._node.snapshot
        for chip in snapshot.chips:
            self._samples.refresh(chip, allowed=_may_sample(snapshot, chip))
            self._ports.refresh(chip, allowed=bool(self._hccn_tool) and _may_run_tool(snapshot, chip))

    def close(self) -> None:
        self._samples.close()
        self._ports.close()

    async def _read_sample(self, chip: PhysicalId) -> tuple[Sample, dict[int, str]]:
        sample = await self._node.sample(chip)
        return sample, {process.pid: _container_of(process.pid) for process in sample.processes or ()}

    async def _read_port(self, chip: PhysicalId) -> dict[str, float]:
        """The tool bypasses the driver's workers, so it is killed here once a reset or a pause nears."""
        assert self._hccn_tool
        if not _may_run_tool(self._node.snapshot, chip):
            return {}
        async with asyncio.TaskGroup() as group:
            reading = group.create_task(read_port(self._hccn_tool, chip))
            guard = group.create_task(self._until_tool_is_barred(chip))
            reading.add_done_callback(lambda _: guard.cancel())
            guard.add_done_callback(lambda _: reading.cancel())
        return {} if reading.cancelled() else reading.result()

    async def _until_tool_is_barred(self, chip: PhysicalId) -> None:
        async for snapshot in self._node.snapshots():
            if not _may_run_tool(snapshot, chip):
                return


def _may_sample(snapshot: Snapshot, chip: PhysicalId) -> bool:
    view = snapshot.chips.get(chip)
    if view is None or view.status in _LEFT_ALONE or snapshot.pauses:
        return False
    return not any(d.phase and d.phase.committed and chip in d.chips for d in snapshot.domains)


def _may_run_tool(snapshot: Snapshot, chip: PhysicalId) -> bool:
    """A draining domain can be reset within milliseconds, and a call in flight would make that fail."""
    fenced = any(d.phase and d.phase.fenced and chip in d.chips for d in snapshot.domains)
    return _may_sample(snapshot, chip) and snapshot.chips[chip].model.has_network and not fenced


def _container_of(pid: int) -> str:
    with contextlib.suppress(OSError):
        if ids := _CONTAINER_ID.findall(Path(f"/proc/{pid}/cgroup").read_bytes()):
            return str(ids[-1].decode())
    return ""


class _Cache(Generic[T]):
    """One kind of reading. Each chip has at most one in flight, so a hung chip holds up only itself."""

    def __init__(
        self,
        read: Callable[[PhysicalId], Coroutine[None, None, T]],
        period_s: float,
        clock: Callable[[], float],
    ) -> None:
        self._read = read
        self._period_s = period_s
        self._clock = clock
        self._values: dict[PhysicalId, tuple[T, float]] = {}
        self._tasks: dict[PhysicalId, asyncio.Task[None]] = {}

    def fresh(self, chip: PhysicalId) -> tuple[T, float] | None:
        """The value and its age."""
        if (entry := self._values.get(chip)) is None:
            return None
        age_s = self._clock() - entry[1]
        return (entry[0], age_s) if age_s <= MAX_AGE_S else None

    def refresh(self, chip: PhysicalId, *, allowed: bool) -> None:
        found = self.fresh(chip)
        if not allowed:
            self._values.pop(chip, None)
        elif chip not in self._tasks and (found is None or found[1] >= self._period_s):
            self._tasks[chip] = asyncio.create_task(self._collect(chip))

    def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()

    async def _collect(self, chip: PhysicalId) -> None:
        asked_at = self._clock()
        try:
            self._values[chip] = (await self._read(chip), asked_at)
        except Exception:
            log.exception("Cannot collect the telemetry of chip %d.", chip)
        finally:
            del self._tasks[chip]

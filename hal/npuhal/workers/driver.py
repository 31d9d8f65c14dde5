"""The `Driver` that the daemon uses: any backend, behind worker processes."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, cast

from npuhal.errors import NotReady
from npuhal.model import FaultEvent, Health, Inventory, PhysicalId, Process, ResetPlan, Telemetry, Vnpu
from npuhal.workers.deadlines import Deadlines
from npuhal.workers.events import Subscription
from npuhal.workers.launcher import Launcher
from npuhal.workers.pool import Call, Pool, Released, Urgency
from npuhal.workers.reset import reset
from npuhal.workers.spec import BackendSpec
from npuhal.workers.survey import Survey


class WorkerDriver:
    """See `npuhal.backend.Driver`. `on_call` gets each call's name and its seconds in the worker."""

    def __init__(
        self,
        spec: BackendSpec,
        lock_dir: Path,
        *,
        on_call: Callable[[str, float], None] | None = None,
        deadlines: Deadlines | None = None,
    ) -> None:
        self._deadlines = deadlines or Deadlines.usual(spec.name)
        self._launcher = Launcher(spec, lock_dir, self._deadlines, on_call or (lambda name, seconds: None))
        self._pool = Pool(self._launcher, self._expect_events_of)
        self._survey = Survey(spec.name)
        self._subscriptions: set[Subscription] = set()
        self._resets: set[asyncio.Task[None]] = set()
        self._releases = 0

    @property
    def pids(self) -> frozenset[int]:
        """Of the workers for queries and events."""
        return frozenset(worker.process.pid for worker in self._launcher.workers)

    @property
    def subscribed(self) -> bool:
        """Whether a `watch` is receiving events now."""
        return any(subscription.worker for subscription in self._subscriptions)

    async def inventory(self) -> Inventory:
        releases = self._releases
        self._resume_events()
        # Loading the driver messages every card, which could make a reset fail.
        listing = (self._resets and self._pool.newest) or await self._pool.renew()

        async def ask(name: str, *arguments: PhysicalId) -> Any:
            if releases != self._releases:
                raise Released
            if name == "describe":
                return await self._ask(name, *arguments)
            call = Call(
                name=name,
                arguments=arguments,
                subject=name,
                touches=listing.chips if arguments else (),
                urgency=Urgency.ORDINARY,
                deadline_s=self._deadlines.query_s,
            )
            return await self._pool.submit(call)

        return await self._survey.take(ask, listing.chips, listing.silent_cards)

    async def health(self, chip: PhysicalId) -> Health:
        health: Health = await self._ask("health", chip, urgency=Urgency.SAFETY)
        self._expect_events_of((chip,))
        return health

    async def network_healthy(self, chip: PhysicalId) -> bool:
        return cast(bool, await self._ask("network_healthy", chip))

    async def processes(self, chip: PhysicalId) -> tuple[Process, ...]:
        return cast(tuple[Process, ...], await self._ask("processes", chip, urgency=Urgency.SAFETY))

    async def booted(self, chip: PhysicalId) -> bool:
        try:
            return cast(bool, await self._ask("booted", chip, urgency=Urgency.SAFETY))
        except NotReady:
            return False

    async def telemetry(self, chip: PhysicalId) -> Telemetry:
        return cast(Telemetry, await self._ask("telemetry", chip, urgency=Urgency.METRICS))

    async def vnpus(self, chip: PhysicalId) -> tuple[Vnpu, ...]:
        return cast(tuple[Vnpu, ...], await self._ask("vnpus", chip))

    async def create_vnpu(self, chip: PhysicalId, template: str, vnpu_id: int) -> Vnpu:
        return cast(Vnpu, await self._ask("create_vnpu", chip, template, vnpu_id, changes=True))

    async def destroy_vnpu(self, chip: PhysicalId, vnpu_id: int) -> None:
        await self._ask("destroy_vnpu", chip, vnpu_id, changes=True)

    async def set_shared(self, chip: PhysicalId, shared: bool) -> None:
        await self._ask("set_shared", chip, shared, changes=True)

    async def watch(self, handler: Callable[[FaultEvent], None]) -> None:
        subscription = Subscription(self._launcher, handler)
        self._subscriptions.add(subscription)
        try:
            await subscription.run()
        finally:
            self._subscriptions.remove(subscription)

    async def reset(self, plan: ResetPlan) -> None:
        task = asyncio.create_task(reset(self._launcher, self._pool, plan), name="driver reset")
        self._resets.add(task)
        task.add_done_callback(self._reset_ended)
        await asyncio.shield(task)

    def resetting(self, chips: Collection[PhysicalId]) -> frozenset[PhysicalId]:
        return self._launcher.locks.held(chips)

    async def release(self) -> None:
        self._releases += 1
        await self._pool.release()
        for subscription in list(self._subscriptions):
            await subscription.suspend()
        await self._launcher.abandoned.survivors()

    async def _ask(
        self,
        name: str,
        chip: PhysicalId,
        *arguments: object,
        urgency: Urgency = Urgency.ORDINARY,
        changes: bool = False,
    ) -> Any:
        self._resume_events()
        call = Call(
            name=name,
            arguments=(chip, *arguments),
            subject=chip,
            touches=(chip,),
            urgency=urgency,
            deadline_s=self._deadlines.change_s if changes else self._deadlines.query_s,
        )
        return await self._pool.submit(call)

    def _reset_ended(self, task: asyncio.Task[None]) -> None:
        self._resets.remove(task)
        if not task.cancelled():
            task.exception()  # its caller may have left

    def _resume_events(self) -> None:
        for subscription in self._subscriptions:
            subscription.resume()

    def _expect_events_of(self, chips: Collection[PhysicalId]) -> None:
        for subscription in self._subscriptions:
            subscription.expect(chips)

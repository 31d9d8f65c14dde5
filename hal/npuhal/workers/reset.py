"""A reset, from the daemon's side: lock, drain, hand the locks to a worker, and wait."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
from dataclasses import replace

from npuhal.errors import Busy, HalError, Hung
from npuhal.model import BackendName, PhysicalId, ResetPlan
from npuhal.workers import wire
from npuhal.workers.deadlines import Deadlines
from npuhal.workers.launcher import Launcher
from npuhal.workers.pool import Call, Pool, Urgency
from npuhal.workers.process import Worker, ended
from npuhal.workers.resetter import Order

_GRACE_S = 5  # the worker keeps the deadlines itself; ours are for one that cannot


async def reset(launcher: Launcher, pool: Pool, plan: ResetPlan) -> None:
    chips = {*plan.chips, *plan.calls}
    locks = await launcher.locks.take(chips)
    try:
        if launcher.spec.name is BackendName.DCMI:
            plan = replace(plan, silent=await _silent_neighbours(launcher.deadlines, pool, chips))
        await pool.drain(chips)
        if stuck := await launcher.abandoned.survivors(chips):
            raise Busy(f"an earlier call to chip {min(map(str, stuck))} is still stuck in the driver")
        try:
            worker = Worker(launcher.spec, wire.Role.RESET, locks)
        except HalError as error:
            raise Busy(str(error)) from error
    finally:
        for lock in locks:  # a worker's copies hold the locks from here on
            os.close(lock)
    try:
        await _follow(launcher, worker, plan)
    finally:
        pool.searches.forget()


async def _silent_neighbours(
    deadlines: Deadlines, pool: Pool, own: set[PhysicalId]
) -> tuple[PhysicalId, ...]:
    """The worker asks for its chip's link to every other, and would hang or crash with a bad one."""

    async def probe(chip: PhysicalId) -> None:
        call = Call(
            name="health",
            arguments=(chip,),
            subject=chip,
            touches=(chip,),
            urgency=Urgency.SAFETY,
            deadline_s=deadlines.query_s,
        )
        with contextlib.suppress(HalError):
            await pool.submit(call)

    listed = set(pool.newest.chips if pool.newest else ())
    probes = {asyncio.create_task(probe(chip)): chip for chip in listed - own - pool.silent_chips()}
    try:
        while awaited := [
            t for t, chip in probes.items() if not t.done() and chip not in pool.silent_chips()
        ]:
            await asyncio.wait(awaited, timeout=deadlines.slow_s / 4)
    finally:
        for task in probes:
            task.cancel()
    return tuple(sorted(pool.silent_chips() - own))


async def _follow(launcher: Launcher, worker: Worker, plan: ResetPlan) -> None:
    deadlines = launcher.deadlines
    order = Order(plan, deadlines.open_s, deadlines.query_s * 2, deadlines.reset_s)
    began_s = time.monotonic()
    stopping = False
    try:
        worker.send(wire.request("reset", order))
        async with asyncio.timeout(order.open_s + order.check_s + order.reset_s + _GRACE_S):
            try:
                await worker.receive(None)
            except HalError as error:
                raise Busy(str(error)) from error
            await worker.receive(None)
    except asyncio.CancelledError:
        stopping = True
        worker.disconnect()  # the daemon is stopping: a reset that has begun goes on, and no other begins
        raise
    except TimeoutError:
        raise Hung(f"the reset did not finish within {order.reset_s:g} s") from None
    finally:
        if not stopping:
            launcher.end(worker, wire.Role.RESET)
            launcher.on_call("reset", time.monotonic() - began_s)
            await ended([worker.process], _GRACE_S)  # so that the caller finds the locks free

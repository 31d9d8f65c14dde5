"""What the daemon and its workers use together, as the kernel counts it."""

import asyncio
import contextlib
import time

import psutil

MIB = 2**20
QUIET_SHARE = 0.02  # of one core
QUIET_TRIES = 120


def cpu_s(daemon):
    """With the workers that have ended."""
    reaped = psutil.Process(daemon.process.pid).cpu_times()
    return reaped.children_user + reaped.children_system + sum(_each(daemon, _cpu_clock_s))


def rss_mib(daemon):
    return sum(_each(daemon, lambda process: process.memory_info().rss)) / MIB


def pss_mib(daemon):
    """A page that several processes map counts once."""
    return sum(_each(daemon, lambda process: process.memory_full_info().pss)) / MIB


async def quiet(daemon):
    """Returns once it has caught up with its work."""
    for _ in range(QUIET_TRIES):
        before_s = cpu_s(daemon)
        await asyncio.sleep(1)
        if cpu_s(daemon) - before_s < QUIET_SHARE:
            return
    raise RuntimeError("the daemon does not come to rest")


def _each(daemon, read):
    for process in (psutil.Process(daemon.process.pid), *daemon.workers()):
        with contextlib.suppress(psutil.NoSuchProcess, OSError):
            yield read(process)


def _cpu_clock_s(process):
    """The clock that clock_getcpuclockid(3) names. /proc counts only in steps of 10 ms."""
    return time.clock_gettime(~process.pid << 3 | 2)

"""What the daemon and its workers take up, as the kernel counts it."""

from contextlib import suppress
from dataclasses import dataclass

import psutil


@dataclass(frozen=True)
class Footprint:
    daemon_mib: float
    largest_worker_mib: float
    descriptors: int
    processes: int


def footprint(daemon):
    family, sizes, descriptors = daemon.family(), [], 0
    for process in family:
        with suppress(psutil.NoSuchProcess):
            sizes.append(process.memory_info().rss / 2**20)
            descriptors += process.num_fds()
    return Footprint(sizes[0], max(sizes[1:], default=0), descriptors, len(family))


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False

"""Warnings about the host's disks and memory. They never change the node's published status."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass

DISK_LIMIT_PERCENT = 90.0
MEMORY_LIMIT_PERCENT = 95.0
_MARGIN_PERCENT = 5.0  # a level that hovers at its limit warns once
# In a pod, / is on the disk of the container runtime, and the others are mounted from the host.
_PLACES = ("/", "/var/lib/kubelet/device-plugins", "/var/lib/npud", "/var/log/mindx-dl")


@dataclass(frozen=True)
class Gauge:
    name: str
    used_percent: float
    limit_percent: float
    remedy: str


def read_gauges(places: Sequence[str] = _PLACES) -> list[Gauge]:
    """Blocks for as long as a disk does."""
    import psutil

    gauges = []
    with contextlib.suppress(OSError):
        remedy = "The kernel may kill jobs: move work off the node."
        gauges.append(
            Gauge("The host's memory", psutil.virtual_memory().percent, MEMORY_LIMIT_PERCENT, remedy)
        )
    disks: dict[int, Gauge] = {}
    for place in places:
        with contextlib.suppress(OSError):
            remedy = "Kubelet may evict pods: free some space."
            gauge = Gauge(
                f"The disk under {place}", psutil.disk_usage(place).percent, DISK_LIMIT_PERCENT, remedy
            )
            disks.setdefault(os.stat(place).st_dev, gauge)
    return [*gauges, *disks.values()]


def judge(gauges: Iterable[Gauge], warned: Set[str]) -> tuple[set[str], list[str]]:
    """The names of the gauges that are high now, and a sentence for each that was not before."""
    high = [
        gauge
        for gauge in gauges
        if gauge.used_percent >= gauge.limit_percent - (_MARGIN_PERCENT if gauge.name in warned else 0)
    ]
    news = [
        f"{new.name} is {new.used_percent:.0f}% full. {new.remedy}" for new in high if new.name not in warned
    ]
    return {gauge.name for gauge in high}, news

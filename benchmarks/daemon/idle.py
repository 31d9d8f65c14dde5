"""What a daemon costs while nothing happens."""

import asyncio
import socket
import statistics
import time
from dataclasses import dataclass

import aiohttp

from benchmarks.daemon import usage

SCRAPE_S = 15


@dataclass(frozen=True)
class Idle:
    cpu_s_per_min: float
    rss_mib: float
    pss_mib: float


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


async def watch(stage, periods, metrics_port=None):
    """For some periods of SCRAPE_S. With a port, it is scraped once in each."""
    daemon, rss, pss = stage.daemon, [], []
    async with aiohttp.ClientSession(raise_for_status=True) as prometheus:

        async def scrape():
            async with prometheus.get(f"http://127.0.0.1:{metrics_port}/metrics") as response:
                return await response.text()

        if metrics_port:
            await scrape()  # it starts the first reading of the chips
        await usage.quiet(daemon)
        began, before_s = time.monotonic(), usage.cpu_s(daemon)
        for _ in range(periods):
            await asyncio.sleep(SCRAPE_S)
            if metrics_port and "npu_chip_info_temperature" not in await scrape():
                raise RuntimeError("the scrape has no readings of the chips")
            rss.append(usage.rss_mib(daemon))
            pss.append(usage.pss_mib(daemon))
        per_minute = (usage.cpu_s(daemon) - before_s) * 60 / (time.monotonic() - began)
    return Idle(per_minute, statistics.median(rss), statistics.median(pss))

"""Markdown tables, for the terminal and for docs/performance.md."""

import math
import os
import platform
import re
from pathlib import Path


def machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else platform.machine()
    return (
        f"{os.cpu_count()} cores of {processor}, Python {platform.python_version()}, "
        f"load {os.getloadavg()[0]:.1f} at the start"
    )


def percentile_99(samples):
    """By nearest rank, so of fewer than 100 samples it is the worst."""
    return sorted(samples)[math.ceil(0.99 * len(samples)) - 1]


def amount(value, unit):
    """A value in seconds is shown in milliseconds if `unit` says so."""
    value *= 1000 if unit == "ms" else 1
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def table(headings, rows):
    lines = [headings, ["---", *["--:"] * (len(headings) - 1)], *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)

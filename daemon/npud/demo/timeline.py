"""The demo's output: who did what, and when."""

from __future__ import annotations

import shutil
import textwrap
import time
from enum import StrEnum

MIN_WIDTH, MAX_WIDTH = 50, 110


class Actor(StrEnum):
    HARDWARE = "hardware"
    NPUD = "npud"
    KUBELET = "kubelet"


class Timeline:
    def __init__(self) -> None:
        self._began = time.monotonic()
        self._width = max(MIN_WIDTH, min(shutil.get_terminal_size((MAX_WIDTH, 0)).columns, MAX_WIDTH))

    def paragraph(self, *lines: str) -> None:
        print(*(textwrap.fill(line, self._width) for line in lines), "", sep="\n", flush=True)

    def say(self, actor: Actor, text: str) -> None:
        margin = f"{time.monotonic() - self._began:6.1f}s  {actor:<8}  "
        wrapper = textwrap.TextWrapper(self._width, margin, " " * len(margin), break_on_hyphens=False)
        print(wrapper.fill(text), flush=True)

"""Draws status.svg from what `npud status` prints for a real daemon on fake hardware.

From the repository's root: .venv/bin/python -m docs.status_picture
"""

import asyncio
import os
import re
import tempfile
from html import escape
from pathlib import Path

from rich.console import Console
from rich.text import Text

COLUMNS = 100
CELL_PX, LINE_PX, MARGIN_PX = 8.4, 19, 18
BACKGROUND, PLAIN, DIM = "#14181f", "#dde3ea", "#8b96a3"
COLOURS = {1: "#ff7b72", 2: "#56d364", 3: "#e3b341", 5: "#d2a8ff", 6: "#56d4dd"}  # by ANSI number
FONTS = "ui-monospace,Menlo,Consolas,'DejaVu Sans Mono',monospace"
PODS = {"finetune": (0, 1), "qwen-32b": (4, 5)}


async def capture(directory):
    from tests.support.daemon import RESOURCE, Site

    site = Site(directory)
    await site.kubelet.start()
    try:
        rig = site.install("800-9000", "fake")
        daemon = await site.run("-hotReset=2")
        for pod, chips in PODS.items():
            await site.kubelet.admit(pod, RESOURCE, [f"Ascend910-{chip}" for chip in chips])
            await site.kubelet.start_container(pod)
            for chip in chips:
                rig.add_process(chip, 41200 + chip, memory_mb=26000)
        await site.npud("cordon", "7", "--reason", "slow HBM, ticket 4711")
        await asyncio.sleep(5)
        rig.fault(3)
        await daemon.says("waits for pod")
        await asyncio.sleep(5)
        rig.env |= {"FORCE_COLOR": "1", "COLUMNS": str(COLUMNS), "TERM": "xterm", "NO_COLOR": ""}
        return (await site.npud("status")).stdout
    finally:
        await site.close()


def words(line, y):
    """Each word has its own place, so that the columns hold in any font."""
    for word in re.finditer(r"\S+", line.plain):
        style = line.get_style_at_offset(Console(), word.start())
        colour = COLOURS[style.color.number] if style.color else DIM if style.dim else PLAIN
        weight = ' font-weight="bold"' if style.bold else ""
        x = MARGIN_PX + word.start() * CELL_PX
        yield f'<text x="{x:.1f}" y="{y}" fill="{colour}"{weight}>{escape(word[0])}</text>'


def picture(output):
    lines = Text.from_ansi("$ npud status\n" + output.rstrip()).split(allow_blank=True)
    width, height = round(COLUMNS * CELL_PX) + 2 * MARGIN_PX, len(lines) * LINE_PX + 2 * MARGIN_PX
    rows = "\n".join("".join(words(line, MARGIN_PX + 14 + n * LINE_PX)) for n, line in enumerate(lines))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="{FONTS}" font-size="14">\n'
        f'<rect width="{width}" height="{height}" rx="8" fill="{BACKGROUND}"/>\n{rows}\n</svg>\n'
    )


if __name__ == "__main__":
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"  # before gRPC is imported
    with tempfile.TemporaryDirectory(prefix="npud-") as name:
        printed = asyncio.run(capture(Path(name)))
    Path(__file__).with_name("status.svg").write_text(picture(printed), encoding="utf-8")

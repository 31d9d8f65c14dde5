"""Turns npu-smi's complaints into errors. Its exit status is not enough: several refusals exit 0."""

from __future__ import annotations

import re

from npuhal.errors import Busy, HalError, NoDriver, NotPermitted, NotReady, Unsupported
from npuhal.smi.text import clean_lines, quoted

_PRIVILEGED = "Run npud as root in a privileged container, or on the host."

# The first match decides. They are anchored, since a fault's description can hold the same words.
_COMPLAINTS: list[tuple[re.Pattern[str], type[HalError], str]] = [
    (re.compile(pattern, re.IGNORECASE), kind, remedy)
    for pattern, kind, remedy in [
        ("error while loading shared libraries", NoDriver, "Mount the host's /usr/local/Ascend/driver."),
        ("dcmi mod.{0,40}device is used", NotPermitted, _PRIVILEGED),
        ("dcmi mod.{0,40}failed", NotReady, "Check that the driver is loaded and /dev/davinci* is visible."),
        ("^in the vnpu scenario", Busy, "Destroy the vNPUs first."),
        ("^this command.{0,40}(cannot be exec|by the root)|^operation not permitted", NotPermitted, ""),
        ("^(this device|the vnpu).{0,40}not support|^error parameter of -t|^smp mode only", Unsupported, ""),
        ("^invalid (card|chip) id|^failed to query npu chip", NotReady, "It is booting or off the bus."),
        (r"^status\s*:\s*fail", HalError, ""),
    ]
]
_BY_STATUS: dict[int, type[HalError]] = {196: Busy, 210: NotReady, 214: NotPermitted, 217: Unsupported}


def failure_of(command: str, status: int, text: str) -> HalError | None:
    lines = [line for line in clean_lines(text) if line]
    for pattern, kind, remedy in _COMPLAINTS:
        for index, line in enumerate(lines):
            if pattern.search(line):
                said = " ".join(lines[index : index + 2])
                chosen = _BY_STATUS.get(status, kind) if kind is HalError else kind
                return chosen(f"`{command}` failed: {quoted(said)}. {remedy}".rstrip())
    if status == 0:
        return None
    ending = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
    said = f": {quoted(' '.join(lines[-2:]))}" if lines else ""
    return _BY_STATUS.get(status, HalError)(f"`{command}` {ending}{said}")

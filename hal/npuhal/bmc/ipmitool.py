"""IPMI through `ipmitool raw`, for a BMC that is reached over the network or through a wrapper."""

from __future__ import annotations

import re
from collections.abc import Sequence

from npuhal.bmc.transport import TIMEOUT_S, refusal
from npuhal.errors import HalError, NoDriver
from npuhal.process import run_bounded

_MAX_OUTPUT_BYTES = 1 << 16
_QUOTED_CHARACTERS = 200
_COMPLETION_CODE = re.compile(r"Unable to send RAW command.*\brsp=0x([0-9a-f]{1,2})\b", re.IGNORECASE)


class IpmitoolTransport:
    def __init__(self, arguments: Sequence[str], timeout_s: float = TIMEOUT_S) -> None:
        """`arguments` is the program and its options. They may hold a password, so no error repeats them."""
        self._arguments = list(arguments)
        self._timeout_s = timeout_s

    def request(self, netfn: int, command: int, data: bytes) -> bytes:
        line = [*self._arguments, "raw", *(f"{byte:#04x}" for byte in (netfn, command, *data))]
        try:
            done = run_bounded(line, "ipmitool", timeout_s=self._timeout_s, max_bytes=_MAX_OUTPUT_BYTES)
        except (FileNotFoundError, PermissionError) as error:
            raise NoDriver(f"cannot run {line[0]!r}: {error.strerror}. Check --ipmitool") from error
        except OSError as error:
            raise HalError(f"cannot run {line[0]!r}: {error.strerror}") from error
        complaint = done.stderr.decode(errors="replace")
        if code := _COMPLETION_CODE.search(complaint):
            raise refusal(netfn, command, int(code[1], 16))
        if done.returncode:
            kind = NoDriver if "Could not open device" in complaint else HalError
            raise kind(f"ipmitool exited with status {done.returncode}: {_quoted(complaint)}")
        text = done.stdout.decode(errors="replace")
        try:
            return bytes.fromhex(text)
        except ValueError:
            raise HalError(f"ipmitool printed {_quoted(text)}, not bytes in hexadecimal") from None


def _quoted(text: str) -> str:
    return repr(" ".join(text.split())[:_QUOTED_CHARACTERS])

"""What every parser needs: clean lines, table cells, numbers, and one error for text that cannot be read."""

from __future__ import annotations

import re

from npuhal.errors import HalError

MAX_OUTPUT_BYTES = 1 << 20  # sixteen full chips print under 30 kB
_MAX_LINE_CHARACTERS = 16_384  # longer lines are someone's log
_QUOTED_CHARACTERS = 160

_TERMINAL_ESCAPE = re.compile(r"\x1b(?:\[[0-9;?]{0,32}[A-Za-z]|\(B)")
_LOOKALIKES = str.maketrans(
    {"\ufeff": "", "\u200b": "", "\x00": "", "\xa0": " ", "\u3000": " ", "\uff5c": "|", "\u2502": "|"}
)
_INTEGER = re.compile(r"-?[0-9]{1,18}")
_NUMBER = re.compile(r"-?[0-9]{1,18}(?:\.[0-9]{1,18})?")


class Unreadable(HalError):
    """The text is not what npu-smi prints, or is damaged where it matters."""


def decode_output(data: bytes) -> str:
    """Text from the tool, or from a file saved by any editor or shell."""
    utf16 = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    return data.decode("utf-16" if utf16 else "utf-8", errors="replace")


def clean_lines(text: str) -> list[str]:
    if len(text) > MAX_OUTPUT_BYTES:
        raise Unreadable(f"the text is longer than {MAX_OUTPUT_BYTES} characters, which npu-smi never prints")
    plain = _TERMINAL_ESCAPE.sub("", text).translate(_LOOKALIKES)
    return [line[:_MAX_LINE_CHARACTERS].strip() for line in re.split(r"\r*\n|\r", plain)]


def cells(line: str) -> list[str]:
    """What stands between the bars. A quote mark or log prefix before the first bar is dropped."""
    return [cell.strip() for cell in line.split("|")[1:-1]]


def integer(text: str | None) -> int | None:
    return int(text) if text and _INTEGER.fullmatch(text) else None


def number(text: str | None) -> float | None:
    return float(text) if text and _NUMBER.fullmatch(text) else None


def quoted(text: str) -> str:
    """A short excerpt that is safe on a terminal and in a log line."""
    words = " ".join(text.split())
    return repr(words[:_QUOTED_CHARACTERS] + ("..." if len(words) > _QUOTED_CHARACTERS else ""))

"""Reads the `key : value` replies of npu-smi: boards, readings, health and processes."""

from __future__ import annotations

import re

from npuhal.errors import NotReady
from npuhal.model import FaultCode, Health, Process, Severity
from npuhal.smi.text import Unreadable, clean_lines, quoted

Fields = dict[str, str]  # by `key_of`; a value that is NA or blank is left out

_SEVERITIES = {
    "ok": Severity.OK,
    "warning": Severity.MINOR,
    "alarm": Severity.MAJOR,
    "critical": Severity.CRITICAL,
}
_ABSENT = ("", "-", "na", "n/a")
_CODE = re.compile(r"(?:0x)?[0-9a-f]{1,8}", re.IGNORECASE)
_PID = re.compile(r"process\s*id\s*:\s*([0-9]{1,10})\b", re.IGNORECASE)
_PROCESS_MEMORY = re.compile(r"memory\s*\((M?B)\)\s*:\s*([0-9]{1,18})", re.IGNORECASE)
_NO_PROCESS = re.compile(r"no\s+process(?:es)?\s+in\s+device\.?", re.IGNORECASE)
_DOUBT = re.compile(
    r"process\s*(?:id|name|mem)|memory\s*\(|pid name|^(?:failed|error|invalid)\b|not support", re.IGNORECASE
)


def key_of(label: str) -> str:
    """`NPU Temperature (C)` gives `nputemperature(c)`: releases differ in spacing and letter case."""
    return re.sub(r"[\s_-]", "", label.lower())


def parse_blocks(text: str) -> list[Fields]:
    """The blank-separated blocks: as a rule a header, one for each chip, and one for the board's MCU."""
    blocks: list[Fields] = [{}]
    for line in clean_lines(text):
        label, colon, value = line.partition(":")
        if not line:
            blocks.append({})
        elif colon and label and value.strip().lower() not in _ABSENT:
            blocks[-1].setdefault(key_of(label), value.strip())
    return [block for block in blocks if block]


def parse_fields(text: str) -> Fields:
    """A reply about one chip or one card. Of a repeated key, the first counts."""
    return {key: value for block in reversed(parse_blocks(text)) for key, value in block.items()}


def parse_health(text: str) -> Health:
    """The reply to `info -t health -i -c`."""
    fields = parse_fields(text)
    word = fields.get("healthstatus", fields.get("health", "")).lower()
    if word == "unknown":
        raise NotReady("its health is UNKNOWN, so it is booting or off the bus")
    if word not in _SEVERITIES:
        raise Unreadable(f"the reply holds no health status: {quoted(text)}")
    words = fields.get("errorcode", "").replace(",", " ").split()
    if not all(_CODE.fullmatch(code) for code in words):
        raise Unreadable(f"the error codes are not hexadecimal: {quoted(fields['errorcode'])}")
    codes = [code for word in words if (code := int(word, 16))]
    texts = _descriptions(text)
    if len(texts) != len(codes):
        texts = [""] * len(codes)  # better no description than another code's
    return Health(_SEVERITIES[word], tuple(map(FaultCode, codes, texts)))


def _descriptions(text: str) -> list[str]:
    texts: list[str] = []
    wrapping = False
    for line in clean_lines(text):
        label, colon, value = line.partition(":")
        if key_of(label) == "errorinformation" or (texts and colon and not label):
            texts.append(value.strip())
            wrapping = True
        elif wrapping and line and not colon:
            texts[-1] += f" {line}"
        else:
            wrapping = False
    return ["" if text.lower() in _ABSENT else text for text in texts]


def parse_processes(text: str) -> tuple[Process, ...]:
    """The reply to `info -t proc-mem`. Empty only if the tool says so and no other line casts doubt."""
    lines = clean_lines(text)
    processes = tuple(Process(int(pid[1]), _memory_mb(line)) for line in lines if (pid := _PID.search(line)))
    if processes:
        return processes
    if any(map(_NO_PROCESS.fullmatch, lines)) and not any(map(_DOUBT.search, lines)):
        return ()
    raise Unreadable(f"the reply does not say whether a process uses the chip: {quoted(text)}")


def _memory_mb(line: str) -> int:
    match = _PROCESS_MEMORY.search(line)
    return int(match[2]) >> (20 if match[1].upper() == "B" else 0) if match else 0

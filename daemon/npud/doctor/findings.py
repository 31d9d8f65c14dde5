"""What a check concludes."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum


class Verdict(StrEnum):
    OK = "ok"
    SKIP = "skip"
    WARN = "warn"  # npud runs, with a limit
    FAIL = "FAIL"


@dataclass(frozen=True)
class Finding:
    check: str
    verdict: Verdict
    summary: str
    remedy: str = ""
    private: str = ""  # detail that may hold an address, and so stays out of a report

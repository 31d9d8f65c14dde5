"""What the daemon tells its operator. These classes are also the `--json` output, which is a public format.

A field may be added, with a default. Renaming or removing one, or changing its meaning, raises FORMAT.
Times are RFC 3339, in UTC. None means unknown, or not applicable.
"""

from __future__ import annotations

from dataclasses import dataclass

FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class Fault:
    code: str
    level: str
    text: str
    since: str
    network: bool


@dataclass(frozen=True, kw_only=True)
class Escalation:
    level: str
    cause: str
    since: str


@dataclass(frozen=True, kw_only=True)
class Mark:
    origin: str
    reason: str
    since: str


@dataclass(frozen=True, kw_only=True)
class Holder:
    pod: str
    container: str
    resource: str
    units: int
    vnpu: int | None
    template: str | None
    waiting: str | None


@dataclass(frozen=True, kw_only=True)
class Process:
    pid: int
    memory_mb: int
    stray: bool  # on a chip that no pod holds
    name: str | None = None
    user: str | None = None


@dataclass(frozen=True, kw_only=True)
class Shares:
    held: int
    total: int


@dataclass(frozen=True, kw_only=True)
class Chip:
    id: int
    name: str
    state: str
    since: str
    reason: str
    next_step: str
    advice: str
    needs_person: bool
    faults: tuple[Fault, ...]
    escalations: tuple[Escalation, ...]
    cordons: tuple[Mark, ...]
    network_healthy: bool | None
    holders: tuple[Holder, ...]
    shares: Shares | None
    processes: tuple[Process, ...] | None
    temperature_c: float | None
    memory_used_mb: float | None
    memory_total_mb: float | None
    product: str
    model: str
    card: int
    slot: int | None
    serial: str | None
    pci_address: str | None


@dataclass(frozen=True, kw_only=True)
class Blocker:
    text: str
    pod: str | None
    pid: int | None
    name: str | None = None
    user: str | None = None


@dataclass(frozen=True, kw_only=True)
class Domain:
    chips: tuple[int, ...]
    phase: str | None
    since: str | None
    blockers: tuple[Blocker, ...]
    attempts_left: int
    not_before: str | None
    drain_until: str | None
    obstacle: str | None


@dataclass(frozen=True, kw_only=True)
class Resource:
    name: str
    registered: bool
    healthy: int
    total: int


@dataclass(frozen=True, kw_only=True)
class Entry:
    time: str
    topic: str
    message: str
    chips: tuple[int, ...]
    warning: bool


@dataclass(frozen=True, kw_only=True)
class Status:
    format: int = FORMAT
    time: str
    version: str
    ready: bool
    backend: str | None
    driver_version: str | None
    pauses: tuple[Mark, ...]
    driver_released: bool
    problems: tuple[str, ...]
    resources: tuple[Resource, ...]
    domains: tuple[Domain, ...]
    chips: tuple[Chip, ...]


@dataclass(frozen=True, kw_only=True)
class Why:
    format: int = FORMAT
    time: str
    chip: Chip
    domain: Domain
    problems: tuple[str, ...]
    history: tuple[Entry, ...]


@dataclass(frozen=True, kw_only=True)
class History:
    format: int = FORMAT
    history: tuple[Entry, ...]

"""Building job.c, and reading what its runs recorded."""

import json
from dataclasses import dataclass
from pathlib import Path

from tests.e2e.harness.programs import run


@dataclass(frozen=True)
class Run:
    """One life of one container. A restart keeps the number."""

    number: int
    started_at: float
    last_seen_at: float
    chips: frozenset[int]


def install_job(rig):
    """Beside the stand-in's state, so that one mount gives a container both."""
    program = rig.state_dir / "job"
    run("cc", "-static", "-O1", "-Wall", "-o", program, Path(__file__).with_name("job.c"))
    (rig.state_dir / "runs.jsonl").touch()
    return program


def read_runs(rig):
    runs = {}
    for line in (rig.state_dir / "runs.jsonl").read_text().split("\n")[:-1]:
        number, started_ns, seen_ns, chips = json.loads(line)
        runs[number, started_ns] = Run(number, started_ns / 1e9, seen_ns / 1e9, frozenset(chips))
    return list(runs.values())

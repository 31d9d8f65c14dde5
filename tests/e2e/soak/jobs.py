"""Building job.c, and reading what its runs recorded."""

import json
from dataclasses import dataclass
from pathlib import Path

from tests.e2e.harness import pod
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


def working_pod(rig, name, chips, number, **options):
    """Its process is on its chips as `number`, until the pod is deleted or `crash` is called."""
    script = f"""
        trap exit TERM
        /state/job /state {number} 0 999999999 0 &
        until rm /state/crash-{number} 2>/dev/null; do sleep 0.1; done; exit 1
    """
    if not (rig.state_dir / "job").exists():
        install_job(rig)
    return pod(name, chips, script=script, mounts={"/state": rig.state_dir}, **options)


def crash(rig, number):
    (rig.state_dir / f"crash-{number}").touch()

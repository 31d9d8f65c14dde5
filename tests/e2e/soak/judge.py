"""The verdict on safety, from the stand-in's resets and the containers' own records. npud has no say."""

from dataclasses import dataclass, field

START_LAG_S = 3  # from kubelet's decision to start a container until its program runs


@dataclass
class Verdict:
    violations: list[str] = field(default_factory=list)
    excused: list[str] = field(default_factory=list)


def judge(resets, runs, ungated=()):
    """`ungated` holds the spans from a start of kubelet to the registration, when restarts miss the gate."""
    verdict = Verdict()
    for reset in resets:
        what = f"the reset of chips {list(reset.chips)} at {reset.at:.3f}"
        if reset.pids:
            verdict.violations.append(f"{what} came under processes {sorted(set(reset.pids))}")
        for run in runs:
            if (
                run.chips.isdisjoint(reset.chips)
                or run.last_seen_at < reset.at
                or run.started_at > reset.up_at
            ):
                continue
            how = "started during" if run.started_at >= reset.at else "was running at"
            findings = verdict.excused if _missed_the_gate(run, runs, ungated) else verdict.violations
            findings.append(f"container {run.number} {how} {what}")
    return verdict


def _missed_the_gate(run, runs, ungated):
    restarted = any(other.number == run.number and other.started_at < run.started_at for other in runs)
    return restarted and any(began <= run.started_at <= ended + START_LAG_S for began, ended in ungated)

"""Safety checks to remove, one at a time. A simulator that does not miss them proves nothing."""

import contextlib
import inspect
import textwrap
from collections.abc import Callable
from dataclasses import dataclass

from npud.core import booting, gate, idleness, obstacles, recovery, resuming, slices, tenancy, usage
from npud.core.binding import bind, is_same_pod
from npud.core.jobs import wants
from npud.node.schedule import Schedule


@dataclass(frozen=True)
class Mutant:
    function: Callable
    check: str
    instead: str

    @contextlib.contextmanager
    def applied(self):
        """Swaps the function's code, so that every module that imported it sees the change."""
        source = textwrap.dedent(inspect.getsource(self.function))
        assert source.count(self.check) == 1, f"{self.function.__name__} no longer has: {self.check}"
        namespace = dict(self.function.__globals__)
        exec("from __future__ import annotations\n" + source.replace(self.check, self.instead), namespace)
        original, self.function.__code__ = self.function.__code__, namespace[self.function.__name__].__code__
        try:
            yield
        finally:
            self.function.__code__ = original


MUTANTS = {
    "holders": Mutant(idleness.blockers, "*_pods(state, chips),", ""),
    "checkpoint": Mutant(usage.join_holders, "if entry not in matched", "if False"),
    "grants": Mutant(idleness.blockers, "*_grants(state, chips),", ""),
    "processes": Mutant(idleness._on_chip, "elif reading.processes:", "elif False:"),
    "unmapped-tokens": Mutant(
        idleness._pods,
        "if tenant.chips is None:",
        "if tenant.chips is None:\n            continue\n        if False:",
    ),
    "confirmed-fence": Mutant(idleness.fence_holds, "return not any(", "return True or not any("),
    "fresh-evidence": Mutant(idleness.is_fresh, "return (", "return True or ("),
    "gate": Mutant(gate._hold, "if episode.phase.committed:", "if False:"),
    "journal-first": Mutant(
        recovery._commit, "state.saved is None or episode not in state.saved.episodes", "False"
    ),
    "at-most-once": Mutant(
        resuming._episode, "episode.phase.down or episode.phase is Phase.RECORDING", "False"
    ),
    "budget": Mutant(obstacles.spent_budget, "< settings.reset_attempts", ">= 0"),
    "boot-check": Mutant(booting._is_over, "all(reading.booted and", "all(True or"),
    "pause": Mutant(obstacles.obstacle, "if state.memory.pauses:", "if False:"),
    "static-vnpus": Mutant(obstacles.obstacle, "if foreign_vnpus(", "if False and foreign_vnpus("),
    "vnpu-room": Mutant(bind, "if cores > (free :=", "if 0 > (free :="),
    "same-pod": Mutant(is_same_pod, "if state.kubelet.usage_at >= asked_at:", "return True\n    if False:"),
    "vnpu-at-the-gate": Mutant(slices.unprepared, "if piece.id == binding.vnpu_id and", "if False and"),
    "share-mode-at-the-gate": Mutant(
        slices.unprepared, "if needs_share_mode(state, chip) and", "if False and"
    ),
    "vnpu-removal": Mutant(slices.vnpu_work, "(clearing or p.orphaned_at is not None)", "clearing"),
    "creation-in-flight": Mutant(slices.unprepared, "if whole and", "if False and"),
    "late-creation": Mutant(slices.on_vnpus, " and not p.doubtful", ""),
    "called-off-removal": Mutant(slices.unprepared, " and chip not in state.clearing", ""),
    "vnpu-after-the-timeout": Mutant(gate._hold, "any(cannot_prepare(state, chip) for chip in own)", "True"),
    "inherited-grant": Mutant(idleness.is_fresh, ", state.handed_over_at", ""),
    "inherited-binding": Mutant(usage.on_usage, " or read.asked_at < state.handed_over_at", ""),
    "stale-share-mode": Mutant(slices.on_share_mode, "done.asked_at <", "False and done.asked_at <"),
    "chip-named-twice": Mutant(tenancy._standing, " and room[bound.resource][chip] > 0", ""),
    "stale-refusal": Mutant(recovery._start_clearing, ', vnpu_error=""', ""),
    "saved-pause": Mutant(wants, "(not unsaved or state.save_error)", "True"),
    "hands-off": Mutant(wants, "1)\n        return\n", "1)\n"),
    "one-release": Mutant(Schedule.launch, "self._release.task and", "False and"),
}

"""Stops rescheduling when so many nodes fail together that the fault is more likely ours than theirs."""

from __future__ import annotations

from collections.abc import Iterable

WINDOW_S = 600.0


class Brake:
    """It holds while too many of the nodes that are failing now began to within one window.

    So old faults that nobody has repaired do not add up to it, and time alone does not release it.
    """

    def __init__(self, percent: int, min_nodes: int) -> None:
        self.failing: dict[str, float] = {}  # since when
        self._percent = percent
        self._min_nodes = min_nodes
        self._burst: list[str] | None = []

    def note(self, node: str, since_s: float | None) -> None:
        """None: the node is well. A node that keeps failing keeps its first time."""
        if (since_s is None) == (node not in self.failing):
            return
        self._burst = None
        if since_s is None:
            del self.failing[node]
        else:
            self.failing[node] = since_s

    def restore(self, nodes: Iterable[str], since_s: float) -> None:
        """An earlier leader saw these fail together, though their reports may date the faults apart."""
        self.failing.update({node: since_s for node in nodes if node in self.failing})
        self._burst = None

    def holding_for(self, population: int) -> list[str]:
        """The nodes that engage it; empty if it is released."""
        enough = max(self._min_nodes, population * self._percent // 100 + 1)
        if len(self.failing) < enough:
            return []
        if self._burst is None:
            self._burst = self._largest_burst()
        return self._burst if len(self._burst) >= enough else []

    def _largest_burst(self) -> list[str]:
        nodes = sorted(self.failing, key=self.failing.__getitem__)
        best, first = range(0), 0
        for last, node in enumerate(nodes):
            while self.failing[node] - self.failing[nodes[first]] > WINDOW_S:
                first += 1
            best = max(best, range(first, last + 1), key=len)
        return nodes[best.start : best.stop]

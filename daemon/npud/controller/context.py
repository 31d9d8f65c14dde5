"""What the parts of the controller share: the cluster, the right to act, and the way to say things."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from npud.controller.cluster import Cluster
from npud.controller.settings import Settings
from npud.core.words import printable, sentence
from npud.kube.client import Api
from npud.kube.events import Events, Subject

log = logging.getLogger("npud.controller")


@dataclass(kw_only=True)
class Context:
    api: Api
    settings: Settings
    cluster: Cluster
    events: Events
    identity: str
    leads: Callable[[], bool]
    # Called when the right to act may have returned. Each part then looks at all that it owns.
    on_resume: list[Callable[[], None]] = field(default_factory=list)
    problems: dict[tuple[Subject, str], tuple[str, ...]] = field(default_factory=dict)
    reschedulings: Counter[tuple[str, str]] = field(default_factory=Counter)  # by reason and scope
    preemptions: int = 0
    _unsaid: set[tuple[Subject, str]] = field(default_factory=set)

    def may_act(self) -> bool:
        """Ask again after every await, and before every write."""
        return self.leads() and self.cluster.synced

    def resume(self) -> None:
        for listener in self.on_resume:
            listener()
        if self.leads():
            for subject, reason in self._unsaid:
                self._say_problems(subject, reason, self.problems[subject, reason])
            self._unsaid.clear()

    def say(self, subject: Subject, reason: str, text: str, *, warning: bool = True) -> None:
        """One sentence, the same in the log and in the Event."""
        text = printable(text, 1000)
        name = "/".join(filter(None, (subject.namespace, subject.name)))
        log.log(logging.WARNING if warning else logging.INFO, "%s %s: %s", subject.kind, name, text)
        self.events.emit(subject, reason, text, warning=warning)

    def set_problems(self, subject: Subject, reason: str, clauses: Sequence[str]) -> None:
        """What is wrong with one object now. Each is said once, and listed in the status while it lasts."""
        key = (subject, reason)
        known = self.problems.pop(key, ())
        if not clauses:
            self._unsaid.discard(key)
            return
        self.problems[key] = tuple(clauses)
        if self.leads():
            self._say_problems(subject, reason, [clause for clause in clauses if clause not in known])
        else:
            self._unsaid.add(key)

    def _say_problems(self, subject: Subject, reason: str, clauses: Sequence[str]) -> None:
        for clause in clauses:
            self.say(subject, reason, sentence(clause))

"""Keeps the policy current while its files and the vendor's ConfigMap change."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from asyncinotify import Inotify, Mask

from npud.core.policy import Policy
from npud.policy.changes import Change, stacked
from npud.policy.default import default_policy
from npud.policy.files import PolicyError, changes_in, policy_keys, read_texts

_SETTLE_S = 0.2  # an editor or kubelet takes several steps to replace a file
_MAX_SETTLE_S = 2.0
_BACKSTOP_S = 30.0  # for file systems that send no notices
_POLL_S = 2.0  # where the kernel has no inotify instance to spare
# Not MODIFY: a file that is half written may well be valid, and mean something else.
_NOTICES = Mask.CLOSE_WRITE | Mask.MOVE | Mask.CREATE | Mask.DELETE | Mask.ATTRIB


class PolicySource:
    """`on_change` hears of each policy that differs from the last, and `on_error` of each bad edit, once.

    The files and the ConfigMap each keep their last good state, so an error in one does not freeze the other.
    """

    def __init__(
        self, paths: Sequence[Path], on_change: Callable[[Policy], None], on_error: Callable[[str], None]
    ) -> None:
        self._paths = [path.absolute() for path in paths]
        self._on_change = on_change
        self._on_error = on_error
        self._policy = default_policy()
        self._changes: dict[str, list[Change]] = {"vendor": [], "files": []}
        self._seen: dict[str, Mapping[str, str]] = {"vendor": {}, "files": {}}
        self._unreadable = ""  # the error last reported

    def load(self) -> Policy:
        """The policy to start with. Raises PolicyError, and calls neither callback."""
        texts = read_texts(self._paths)
        self._changes["files"], self._seen["files"] = changes_in(texts), texts
        self._policy = self._stacked()
        return self._policy

    def set_vendor_texts(self, texts: Mapping[str, str]) -> None:
        """The data of the ConfigMap mindx-dl-fault-config, empty if it is gone. It lies beneath the files."""
        named = {f"mindx-dl-fault-config/{key}": text for key, text in policy_keys(texts).items()}
        self._take("vendor", {name: text for name, text in named.items() if name.lower().endswith(".json")})

    async def run(self) -> None:
        """Follows the files until cancelled."""
        if not self._paths:
            await asyncio.Event().wait()
        try:
            inotify = Inotify()
        except OSError:
            while True:
                self._reread()
                await asyncio.sleep(_POLL_S)
        with inotify:
            while True:
                for directory in self._directories():
                    with contextlib.suppress(OSError):
                        inotify.add_watch(directory, _NOTICES)
                self._reread()
                await _next_lull(inotify)

    def _directories(self) -> set[Path]:
        """Files are replaced rather than changed, so their directories are watched, through links too."""
        places = {*self._paths, *map(Path, self._seen["files"])}
        places |= {Path(os.path.realpath(place)) for place in places}
        holders = {next(filter(os.path.isdir, place.parents), place) for place in places}
        return holders | set(filter(os.path.isdir, places))

    def _reread(self) -> None:
        try:
            texts = read_texts(self._paths)
        except PolicyError as error:
            if self._unreadable != str(error):
                self._unreadable = str(error)
                self._refuse(error)
        else:
            self._unreadable = ""
            self._take("files", texts)

    def _take(self, layer: str, texts: Mapping[str, str]) -> None:
        if texts == self._seen[layer]:
            return
        self._seen[layer] = texts
        try:
            self._changes[layer] = changes_in(texts)
        except PolicyError as error:
            self._refuse(error)
            return
        if (policy := self._stacked()) != self._policy:
            self._policy = policy
            self._on_change(policy)

    def _stacked(self) -> Policy:
        return stacked(default_policy(), [*self._changes["vendor"], *self._changes["files"]])

    def _refuse(self, error: PolicyError) -> None:
        self._on_error(f"The new fault policy is refused, and the last good one stays: {error.one_line}")


async def _next_lull(inotify: Inotify) -> None:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(inotify.get(), _BACKSTOP_S)
        async with asyncio.timeout(_MAX_SETTLE_S):
            while True:
                await asyncio.wait_for(inotify.get(), _SETTLE_S)

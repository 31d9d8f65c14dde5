"""A copy of the last policy files that were valid, for a start at which they are not."""

from __future__ import annotations

import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from npud.node.journal import replace_durably
from npud.policy.changes import Change
from npud.policy.files import PolicyError, changes_in
from npuhal.codec import decode

log = logging.getLogger(__name__)


class LastGood:
    def __init__(self, state_dir: Path, paths: Sequence[Path]) -> None:
        self._file = state_dir / "last-good-policy.json"
        self._paths = list(map(str, paths))

    def read(self) -> list[Change] | None:
        """None unless it is sound, and was made for the same --policy flags."""
        try:
            paths, texts = decode(tuple[list[str], dict[str, str]], json.loads(self._file.read_bytes()))
            return changes_in(texts) if paths == self._paths else None
        except (OSError, ValueError, RecursionError, PolicyError):
            return None

    def write(self, texts: Mapping[str, str]) -> None:
        try:
            replace_durably(self._file, json.dumps([self._paths, texts]).encode())
        except OSError as error:
            log.warning("Cannot keep a copy of the fault policy in %s: %s", self._file, error.strerror)

"""The state directory: its lock, and the journal in it."""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
import logging
import os
from collections.abc import AsyncIterator
from pathlib import Path

from npud.core.memory import Mark, Memory, Origin
from npud.errors import UserError
from npud.node.journal_format import MAX_BYTES, Damaged, Packer, TooNew, unpack
from npud.node.ports import PortError

LOCK_POLL_S = 0.05

log = logging.getLogger(__name__)


@contextlib.asynccontextmanager
async def sole_use(directory: Path) -> AsyncIterator[None]:
    """During an upgrade the old daemon may still be running. Two would each reset on their own."""
    with contextlib.ExitStack() as stack:
        try:
            lock = stack.enter_context((directory / "daemon.lock").open("a"))
            if not _try_lock(lock.fileno()):
                log.warning("Another npud uses %s. This one starts when that one has ended.", directory)
                while not _try_lock(lock.fileno()):
                    await asyncio.sleep(LOCK_POLL_S)
        except OSError as error:
            raise UserError(
                f"cannot lock the state directory {directory}: {error.strerror}. "
                "Name one on a local disk with --state-dir."
            ) from None
        yield


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class Journal:
    """The node's `Store`. Each save replaces the file whole, so a crash leaves the old one or the new."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / "journal.jsonl"
        # A reset during a firmware upgrade can ruin a chip, so a pause must outlive the journal too.
        self._pause_marker = directory / "paused"
        self._packer = Packer()
        self._untouchable = ""

    def load(self, now: float) -> tuple[Memory, str]:
        """What is remembered, and if that is not all, a sentence that says why."""
        try:
            with self._path.open("rb") as file:
                return unpack(file.read(MAX_BYTES + 1)), ""
        except FileNotFoundError:
            loss = ""
        except TooNew as error:
            self._untouchable = f"a newer npud wrote {self._path}"
            loss = (
                f"npud leaves {self._path} untouched, and does not know its cordons, because {error}. "
                "Upgrade npud again, or remove the file."
            )
        except (Damaged, OSError) as error:
            loss = self._set_aside(getattr(error, "strerror", None) or str(error))
        pause = Mark(origin=Origin.COMMAND, reason="it was paused when the journal was lost", since=now)
        return Memory(pauses=(pause,) if os.path.exists(self._pause_marker) else ()), loss

    async def save(self, memory: Memory) -> None:
        if self._untouchable:
            raise PortError(self._untouchable)
        try:
            await asyncio.to_thread(self._write, self._packer.pack(memory), paused=bool(memory.pauses))
        except OSError as error:
            raise PortError(f"{self._path}: {error.strerror}") from None

    def _set_aside(self, cause: str) -> str:
        aside = self._path.with_name(f"{self._path.name}.damaged")
        try:
            self._path.replace(aside)
        except OSError as error:
            self._untouchable = f"the damaged {self._path} cannot be moved: {error.strerror}"
            aside = self._path
        return (
            f"The journal cannot be read ({cause}), and is kept as {aside}. Cordons and fault counts are "
            "lost, and each domain has one reset attempt left in this window."
        )

    def _write(self, data: bytes, *, paused: bool) -> None:
        if paused:
            self._pause_marker.touch()
        draft = self._path.with_name(f"{self._path.name}.new")
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._path)
        if not paused:
            self._pause_marker.unlink(missing_ok=True)
        directory = os.open(self._path.parent, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)


class NoJournal:
    """For --observe, whose imagined resets must not count against a later daemon's budget."""

    def load(self, now: float) -> tuple[Memory, str]:
        return Memory(), ""

    async def save(self, memory: Memory) -> None:
        return None

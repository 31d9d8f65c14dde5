"""A lock file for each chip. A reset worker holds its chips' locks until it exits, whoever started it."""

from __future__ import annotations

import asyncio
import fcntl
import os
import time
from collections.abc import Collection
from pathlib import Path

from npuhal.errors import Busy
from npuhal.model import PhysicalId

_PROBE_PATIENCE_S = 5


class ChipLocks:
    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def held(self, chips: Collection[PhysicalId]) -> frozenset[PhysicalId]:
        return frozenset(chip for chip in chips if self._is_held(chip))

    async def take(self, chips: Collection[PhysicalId]) -> list[int]:
        """Descriptors that hold every lock until their last copy is closed. All or nothing."""
        descriptors: list[int] = []
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
            for chip in sorted(chips):
                descriptors.append(os.open(self._path(chip), os.O_RDWR | os.O_CREAT, 0o600))
                await self._lock(chip, descriptors[-1])
        except BaseException as error:
            for descriptor in descriptors:
                os.close(descriptor)
            if isinstance(error, OSError):
                raise Busy(f"cannot lock the chips in {self._directory}: {error.strerror}") from error
            raise
        return descriptors

    async def _lock(self, chip: PhysicalId, descriptor: int) -> None:
        # Another process's `held` takes the lock too, but shared and for an instant: wait that out.
        give_up_at_s = time.monotonic() + _PROBE_PATIENCE_S
        while not _try_lock(descriptor, fcntl.LOCK_EX):
            if self._is_held(chip) or time.monotonic() > give_up_at_s:
                raise Busy(f"another reset of chip {chip} is still running")
            await asyncio.sleep(0.002)

    def _is_held(self, chip: PhysicalId) -> bool:
        try:
            descriptor = os.open(self._path(chip), os.O_RDONLY)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return False  # no worker of ours can have locked it
        except OSError:
            return True  # not knowing counts as held
        try:
            return not _try_lock(descriptor, fcntl.LOCK_SH)
        except OSError:
            return False  # a file system without locks, on which `take` refuses every reset
        finally:
            os.close(descriptor)

    def _path(self, chip: PhysicalId) -> str:
        return f"{self._directory}/chip-{chip}.lock"


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True

"""Files in host directories that containers can also write to."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

_SAFE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_. -]{0,254}")


def child(parent: Path, name: str) -> Path:
    """Raises OSError for a name that could lead anywhere else."""
    if not _SAFE_NAME.fullmatch(name):
        raise OSError(f"{name[:80]!r} cannot be the name of a file")
    return parent / name


def write_file(directory: Path, name: str, text: str) -> None:
    """Readers see the old text or the new. A link that a container left in its place is not followed."""
    directory.mkdir(parents=True, exist_ok=True)
    inside = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    draft = f".{name}.new"
    try:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=inside)
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, dir_fd=inside), "wb") as file:
            os.fchmod(file.fileno(), 0o644)  # the job may run as any user
            file.write(text.encode(errors="replace"))
        os.replace(draft, name, src_dir_fd=inside, dst_dir_fd=inside)
    finally:
        os.close(inside)

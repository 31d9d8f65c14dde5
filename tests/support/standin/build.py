"""Compiling the stand-in, once for each state of its sources."""

import fcntl
import hashlib
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

SOURCES = Path(__file__).parent
_FLAGS = ("-std=gnu11", "-O1", "-Wall", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread")


@cache
def built(compiler: str = "cc") -> Path:
    sources = sorted(SOURCES.glob("*.[ch]"))
    digest = hashlib.sha256(repr((compiler, _FLAGS, [path.read_bytes() for path in sources])).encode())
    directory = Path(tempfile.gettempdir(), f"npud-standin-{os.getuid()}")
    directory.mkdir(mode=0o700, exist_ok=True)
    library = directory / f"{digest.hexdigest()[:16]}.so"
    with (directory / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            partial = library.with_suffix(".partial")
            units = [path for path in sources if path.suffix == ".c"]
            subprocess.run([compiler, *_FLAGS, "-o", partial, *units, "-ldl"], check=True)
            partial.rename(library)
    return library

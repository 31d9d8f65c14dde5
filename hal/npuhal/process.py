"""Runs a vendor's tool with bounds on its time and output."""

from __future__ import annotations

import contextlib
import os
import select
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence

from npuhal.errors import HalError, Hung

_PATIENCE_AFTER_KILL_S = 1.0  # a process that is stuck in a driver may never die
_TICK_S = 0.5


def run_bounded(
    command: Sequence[str],
    name: str,
    *,
    timeout_s: float,
    max_bytes: int,
    answers: bytes = b"",
    environment: Mapping[str, str] | None = None,
    on_tick: Callable[[float], None] | None = None,
) -> subprocess.CompletedProcess[bytes]:
    """Raises OSError if it cannot start. `on_tick` gets the seconds so far, at least twice a second.

    Errors call it `name`, since a command line can hold a password. Its input ends after `answers`, so no
    prompt can wait for ever.
    """
    started_s = time.monotonic()
    pipe = subprocess.PIPE
    process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment, bufsize=0)
    assert process.stdin and process.stdout and process.stderr
    stdout, stderr = bytearray(), bytearray()
    unfinished = {process.stdout.fileno(): stdout, process.stderr.fileno(): stderr}
    poller = select.poll()
    for descriptor in unfinished:
        poller.register(descriptor, select.POLLIN)
    try:
        with contextlib.suppress(BrokenPipeError), process.stdin:
            process.stdin.write(answers)
        while (elapsed_s := time.monotonic() - started_s) < timeout_s:
            if on_tick:
                on_tick(elapsed_s)
            wait_s = min(_TICK_S, timeout_s - elapsed_s)
            if not unfinished:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(wait_s)
            ended = process.poll() is not None
            ready = poller.poll(0 if ended or not unfinished else wait_s * 1000)
            if ended and not ready:  # a child that it left behind may keep the pipes open
                return subprocess.CompletedProcess(command, process.returncode, bytes(stdout), bytes(stderr))
            for descriptor, _ in ready:
                if data := os.read(descriptor, 1 << 16):
                    unfinished[descriptor].extend(data)
                else:
                    poller.unregister(descriptor)
                    del unfinished[descriptor]
            if len(stdout) + len(stderr) > max_bytes:
                raise HalError(f"{name} printed more than {max_bytes} bytes")
        raise Hung(f"{name} did not end within {timeout_s:g} s")
    finally:
        process.kill()
        process.stdout.close()
        process.stderr.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_PATIENCE_AFTER_KILL_S)

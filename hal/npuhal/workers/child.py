"""The main program of a worker. Its first reply is the backend's `chip_ids`, or why it could not open."""

from __future__ import annotations

import os
import select
import signal
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from npuhal.model import BackendName, FaultEvent
from npuhal.workers import wire
from npuhal.workers.resetter import Resetter
from npuhal.workers.spec import BackendSpec
from npuhal.workers.storm import Thinner

_STORM_PAUSE_S = 0.02

Send = Callable[[bytes], None]


def main(role: str, backend: str, path: str, channel_fd: str, *lock_fds: str) -> NoReturn:
    channel = int(channel_fd)
    for descriptor in (channel, *map(int, lock_fds)):
        os.set_inheritable(descriptor, False)  # the library runs shell commands, which may outlive us
    spec = BackendSpec(BackendName(backend), Path(path))

    def send(line: bytes) -> None:
        while line:
            line = line[os.write(channel, line) :]

    try:
        if role == wire.Role.RESET:
            with open(channel, "rb", closefd=False) as requests:
                Resetter(spec, send, _die).run(requests.readline())
        else:
            threading.Thread(target=_die_with_daemon, args=(channel,), daemon=True).start()
            if role == wire.Role.EVENTS:
                _forward_events(spec, send)
            else:
                _answer_queries(spec, send, channel)
    except Exception as error:
        send(wire.failure(error))
    finally:
        os._exit(0)  # the library has no shutdown call, and its threads may still call into Python


def _die() -> None:
    os.killpg(os.getpid(), signal.SIGKILL)  # we lead our own group, so this takes npu-smi along


def _die_with_daemon(channel: int) -> None:
    """On a thread of its own, since the main one may be stuck in the driver."""
    hangup = select.poll()
    hangup.register(channel, select.POLLHUP)
    hangup.poll()
    _die()


def _answer_queries(spec: BackendSpec, send: Send, channel: int) -> None:
    backend = spec.open()
    send(wire.result(backend.chip_ids()))
    with open(channel, "rb", closefd=False) as requests:
        for line in requests:
            try:
                name, arguments = wire.read_request(line)
                reply = wire.result(getattr(backend, name)(*arguments))
            except Exception as error:
                reply = wire.failure(error)
            send(reply)


def _forward_events(spec: BackendSpec, send: Send) -> NoReturn:
    thinner = Thinner()
    changed = threading.Condition()

    def on_event(event: FaultEvent) -> None:
        # This is the library's thread. If it waited for the daemon, the kernel would drop events.
        with changed:
            if thinner.add(event, time.monotonic()):
                changed.notify()

    backend = spec.open()
    backend.subscribe(on_event)
    send(wire.result(backend.chip_ids()))
    while True:
        with changed:
            while not (events := thinner.take(time.monotonic())):
                changed.wait(_STORM_PAUSE_S if thinner.holding else None)
        send(wire.result(events))

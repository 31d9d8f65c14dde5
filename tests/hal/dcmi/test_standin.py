"""The stand-in judges other tests, so what they rely on is checked here, across real processes."""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from npuhal.dcmi import structs
from npuhal.errors import Busy
from npuhal.model import ResetPlan

RING = ResetPlan(chips=tuple(range(8)), calls=(3,))
PRELUDE = """
import sys, time
from pathlib import Path
from npuhal.dcmi.backend import DcmiBackend
from npuhal.model import ResetPlan
backend = DcmiBackend(Path(sys.argv[1]))
"""


@contextmanager
def process(library, script, **env):
    command = [sys.executable, "-u", "-c", PRELUDE + script, library]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | env) as child:
        try:
            yield child
        finally:
            child.kill()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_call_in_flight_fails_the_reset_until_its_process_dies(host):
    rig, backend = host()
    rig.hang(5)
    with process(rig.library, "backend.health(5)"):
        wait_until(lambda: rig.in_flight(5))
        with pytest.raises(Busy, match="-8001"):
            backend.reset(RING)
    backend.reset(RING)
    assert [call.result for call in rig.mutations()] == [-8001, 0]


def test_a_hung_call_returns_when_the_chip_does(host):
    rig, _ = host()
    rig.hang(5)
    with process(rig.library, "print(backend.booted(5))") as child:
        wait_until(lambda: rig.in_flight(5))
        rig.hang(5, False)
        assert child.stdout.read() == "True\n"


def test_a_crash_kills_only_the_caller(host):
    rig, backend = host()
    rig.crash(5)
    with process(rig.library, "print(backend.booted(4)); backend.health(5)") as child:
        assert (child.stdout.read(), child.wait()) == ("True\n", -signal.SIGSEGV)
    assert backend.booted(4)


def test_a_process_is_on_a_chip_while_it_holds_its_file(host):
    rig, backend = host()
    held = rig.holders_dir / "6.4242"
    script = f"import fcntl; fcntl.flock(file := open('{held}', 'w'), fcntl.LOCK_EX); time.sleep(99)"
    with process(rig.library, script):
        wait_until(lambda: rig.pids(6) == [4242])
        assert [found.pid for found in backend.processes(6)] == [4242]
        with pytest.raises(Busy):
            backend.reset(RING)
        rig.refuse_busy(False)
        backend.reset(RING)
    assert backend.processes(6) == ()
    assert [record.pids for record in rig.resets()] == [(4242,)]


def test_a_reset_goes_on_and_is_on_record_after_its_caller_is_killed(host):
    rig, backend = host(reset_s=600)
    with process(rig.library, f"backend.reset({RING!r})"):
        wait_until(rig.resets)
    assert rig.down() == set(RING.chips)
    assert backend.chip_ids() == ((), 8)


def test_only_a_new_process_sees_a_chip_that_appears_later(host):
    rig, backend = host("300i-pro")
    rig.absent(3)
    assert backend.chip_ids() == ((1, 4, 6), 0)
    rig.absent(3, False)
    with process(rig.library, "print(backend.chip_ids())") as child:
        assert child.stdout.read() == "((1, 3, 4, 6), 0)\n"
    assert type(backend)(rig.library).chip_ids() == ((1, 4, 6), 1)  # a second init is not enough


def test_a_copy_elsewhere_finds_the_state_by_its_environment_and_hears_events(host, tmp_path):
    rig, _ = host()
    copy = shutil.copy(rig.library, tmp_path)
    script = "backend.subscribe(lambda event: print(event.chip)); time.sleep(99)"
    with process(copy, script, **rig.env) as child:
        wait_until(lambda: rig.subscribers() == 1)
        rig.fault(7)
        assert child.stdout.readline() == "7\n"
    assert rig.subscribers() == 0


HEARD = []


@ctypes.CFUNCTYPE(None, ctypes.POINTER(structs.Event))
def hear(event):
    HEARD.append((event[0].fault.event_id, event[0].fault.severity))


def test_the_event_filter_arrives_whole(host):
    rig, backend = host()
    backend.chip_ids()
    subscribe = ctypes.CDLL(rig.library).dcmi_subscribe_fault_event
    last_byte_set = structs.EventFilter(resv=(0,) * 31 + (1,))
    assert subscribe(-1, -1, last_byte_set, hear) == -8001
    assert subscribe(-1, -1, structs.EventFilter(filter_flag=3, event_id=77, severity=2), hear) == 0
    rig.fault(0, 76, severity=3)
    rig.fault(0, 77, severity=1)
    rig.fault(0, 77, severity=2)
    wait_until(lambda: HEARD)
    assert HEARD == [(77, 2)]

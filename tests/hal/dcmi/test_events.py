import gc
import threading
from queue import Queue

import pytest

from npuhal.errors import Busy, Unsupported
from npuhal.model import Assertion, FaultEvent, ResetPlan, Severity

CODE = 0x8C03A000
WAIT_S = 60


def subscribed(backend):
    events = Queue()
    backend.subscribe(events.put)
    return lambda: events.get(timeout=WAIT_S)


@pytest.mark.parametrize("machine", ["300i-pro", "350"])
def test_events_name_the_physical_chip(host, machine):
    rig, backend = host(machine)
    rig.drop(1)  # so that logic ids shift
    rig.fault(3, CODE + 1)  # is not replayed
    next_event = subscribed(backend)
    gc.collect()
    rig.fault(3, CODE, severity=2)
    rig.clear(3, CODE)
    assert [next_event(), next_event()] == [
        FaultEvent(
            chip=3, code=CODE, assertion=assertion, severity=Severity.MAJOR, text="simulated fault 8C03A000"
        )
        for assertion in (Assertion.RAISED, Assertion.RECOVERED)
    ]
    assert rig.overlaps() == 0


def test_an_event_can_come_before_subscribe_returns(host):
    rig, backend = host()
    rig.early_event(4, CODE)
    events = []
    backend.subscribe(events.append)
    assert [(event.chip, event.code) for event in events] == [(4, CODE)]


def test_a_chip_that_was_resetting_at_the_start_is_heard_afterwards(host):
    rig, backend = host()
    rig.set(2, detached=True)
    next_event = subscribed(backend)
    assert 2 not in backend.chip_ids()[0]
    rig.set(2, detached=False)
    rig.fault(2)
    assert next_event().chip == 2


def test_a_subscription_outlives_a_reset(host):
    rig, backend = host("300i-pro", boot_s=0.05)
    next_event = subscribed(backend)
    backend.reset(ResetPlan(chips=(3,), calls=(3,)))
    finished = next_event()
    assert (finished.chip, finished.code, rig.down()) == (3, 0x8C2FA009, set())
    rig.fault(3, CODE)
    assert next_event().code == CODE


def test_a_slow_handler_loses_the_oldest_events(host):
    rig, backend = host()
    events, resume = Queue(), threading.Event()
    backend.subscribe(lambda event: (events.put(event.code), resume.wait(WAIT_S)))
    rig.one_off(0, 1)
    assert events.get(timeout=WAIT_S) == 1
    for code in range(2, 1000):
        rig.one_off(0, code)
    resume.set()
    assert [events.get(timeout=WAIT_S) for _ in range(256)] == list(range(744, 1000))


def test_a_process_subscribes_once(host):
    rig, backend = host()
    next_event = subscribed(backend)
    with pytest.raises(Busy):
        backend.subscribe(print)
    rig.fault(0)
    assert next_event().chip == 0


def test_a_plain_310_has_no_events(host):
    _, backend = host("300i-3010")
    with pytest.raises(Unsupported):
        backend.subscribe(print)

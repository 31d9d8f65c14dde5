"""Waiting for a condition, and checking that one lasts."""

import time

POLL_S = 0.1


def wait_until(what, condition, seconds=60):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{what}: not within {seconds:g} s")
        time.sleep(POLL_S)
    return value


def holds_for(what, condition, seconds):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        if not condition():
            raise AssertionError(f"{what}: did not last {seconds:g} s")
        time.sleep(POLL_S)

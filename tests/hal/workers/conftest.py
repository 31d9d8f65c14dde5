import contextlib

import pytest

from tests.support.driving import driving
from tests.support.standin import StandIn


@pytest.fixture
def lock_dir(tmp_path):
    return tmp_path / "locks"


@pytest.fixture
async def start(tmp_path, lock_dir):
    """The stand-in library and a driver on it. The default machine has chips 1, 3, 4 and 6."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(machine="300i-pro", *, reset_s=0.02, boot_s=0.05, **options):
            rig = StandIn(tmp_path, machine, reset_s=reset_s, boot_s=boot_s)
            return rig, await stack.enter_async_context(driving(rig, lock_dir, **options))

        yield start

import pytest

from npuhal.dcmi.backend import DcmiBackend
from tests.support.standin import StandIn


@pytest.fixture
def host(tmp_path):
    """Gives a rig and a backend on it. The backend takes its card table at its first call."""

    def build(machine="800i-a2", *, without=(), reset_s=0.0, boot_s=0.0):
        rig = StandIn(tmp_path, machine, reset_s=reset_s, boot_s=boot_s)
        rig.remove_symbol(*without)
        return rig, DcmiBackend(rig.library, pci_devices=tmp_path / "pci")

    return build

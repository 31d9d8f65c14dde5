import os
import subprocess
import sys
from pathlib import Path

import pytest

from npuhal.bmc.device import DeviceTransport
from npuhal.errors import NoDriver

CALLER = """
import sys
from npuhal.bmc.device import DeviceTransport
from npuhal.errors import HalError

for command, data, timeout_s in [(0x94, b"\\0\\xdb\\0\\xff", 30), (0x94, b"\\xc1", 30), (0x90, b"\\xc3", 30),
                                 (0xEE, b"\\0", 0.1)]:
    try:
        print(DeviceTransport(sys.argv[1], timeout_s).request(0x30, command, data).hex(" "))
    except HalError as error:
        print(type(error).__name__)
"""


def test_the_ioctls_match_the_kernels_header(tmp_path):
    library, device = tmp_path / "ipmi_device.so", tmp_path / "ipmi0"
    source = Path(__file__).with_name("ipmi_device.c")
    subprocess.run(
        [os.environ.get("CC", "cc"), "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True
    )
    os.mkfifo(device)
    environment = {**os.environ, "LD_PRELOAD": str(library)}
    output = subprocess.check_output([sys.executable, "-c", CALLER, device], env=environment, text=True)
    assert output.splitlines() == ["30 94 00 db 00 ff", "Unsupported", "HalError", "Hung"]


@pytest.mark.parametrize("name", ["missing", "plain-file"])
def test_no_device_means_no_bmc(tmp_path, name):
    (tmp_path / "plain-file").touch()
    with pytest.raises(NoDriver, match="ipmi_devintf"):
        DeviceTransport(tmp_path / name).request(0x30, 0x94, b"")

"""BMC alarms, from Debian's ipmi_sim through ipmitool and the daemon to the real API server."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.e2e.harness import NODE, from_debian, wait_until
from tests.support.bmc import CPU, MEMORY, ScriptedBmc, page
from tests.support.rig import FakeRig

SEPARATE, PRE_SEPARATE = (0x2C000031, CPU, 1), (0x01000017, MEMORY, 5)
DEVICE_INFO = f"mindx-dl-deviceinfo-{NODE}"
PORT = "9623"  # the node has a network of its own
IPMITOOL = f"ipmitool -I lanplus -C 3 -H 127.0.0.1 -p {PORT} -U npud -P test"
LAN = f"""\
name "bmc"
set_working_mc 0x20
startlan 1
  addr 127.0.0.1 {PORT}
  priv_limit admin
  allowed_auths_admin none md5 straight
  guid 0123456789abcdef0123456789abcdef
endlan
user 2 true "npud" "test" admin 10 none md5 straight
"""
BOARD = "mc_setbmc 0x20\nmc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x07db 0xf02\nmc_enable 0x20\n"


@pytest.fixture
def start(cluster, workdir, spawn, daemon):
    from_debian(
        {"ipmi_sim": "openipmi", "ipmitool": "ipmitool", "/usr/include/OpenIPMI/mcserv.h": "libopenipmi-dev"}
    )
    cluster.namespace("mindx-dl")

    def start(*, huawei):
        bmc = ScriptedBmc(workdir / "bmc", serial="SN-E2E-1")
        module = bmc.directory / "huawei.so"
        source = Path(__file__).with_name("ipmi_sim_module.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", module, source], check=True)
        (bmc.directory / "lan.conf").write_text(LAN + f'loadlib "{module}" "x"\n' * huawei)
        (bmc.directory / "bmc.emu").write_text(BOARD)
        spawn("env", "-C", bmc.directory, "ipmi_sim", "-n", "-c", "lan.conf", "-f", "bmc.emu", "-s", ".")
        probe = [*IPMITOOL.split(), "raw", "6", "1"]
        wait_until("the BMC answers", lambda: cluster.node.run(*probe, check=False).returncode == 0)
        flags = ("--node-info", "--node-info-period=1s", f"--ipmitool={IPMITOOL}")
        return bmc, daemon(FakeRig(workdir), *flags)

    return start


def stored(cluster):
    return cluster.api.get("ConfigMap", f"mindx-dl-nodeinfo-{NODE}", "mindx-dl")


def codes(cluster):
    config_map = stored(cluster)
    devices = json.loads(config_map["data"]["NodeInfo"])["NodeInfo"]["FaultDevList"] if config_map else []
    return [code for device in devices for code in device["FaultCode"]]


def test_an_alarm_appears_outlasts_bad_pages_and_goes(cluster, start):
    bmc, npud = start(huawei=True)
    bmc.set_alarms(PRE_SEPARATE, SEPARATE)
    wait_until("both alarms are published", lambda: codes(cluster) == ["2C000031", "01000017"])
    published = stored(cluster)
    assert json.loads(published["data"]["NodeInfo"])["NodeInfo"]["NodeStatus"] == "UnHealthy"
    wait_until(
        "the node has an Event", lambda: "2C000031 on CPU 1" in cluster.kubectl("describe", "node", NODE)
    )

    for reply, completion_code in [(page(2, SEPARATE)[:-4], 0), (b"\xdb\x07", 0), (b"", 0xC3)]:
        bmc.set_page(1, reply, completion_code)
        wait_until("it polls again", lambda goal=bmc.polls() + 3: bmc.polls() >= goal)  # noqa: B008
        assert stored(cluster) == published
    npud.wait_log("Cannot read BMC alarms")

    bmc.set_alarms(PRE_SEPARATE)
    wait_until("one alarm is left", lambda: codes(cluster) == ["01000017"])
    bmc.set_alarms()
    wait_until("the ConfigMap is gone", lambda: stored(cluster) is None)
    assert cluster.api.get("Node", NODE)["metadata"]["annotations"]["product-serial-number"] == "SN-E2E-1"


def test_a_foreign_bmc_turns_alarms_off(cluster, start):
    _, npud = start(huawei=False)
    npud.wait_log("BMC alarms are off: the BMC does not know")
    wait_until("the rest is published", lambda: cluster.api.get("ConfigMap", DEVICE_INFO, "kube-system"))
    assert sum("BMC" in line for line in npud.log().splitlines()) == 1 and stored(cluster) is None

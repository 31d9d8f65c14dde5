import contextlib
import json
import socket
import tempfile
import uuid
from pathlib import Path

import pytest

from npud.cli.main import main
from tests.support.apiserver import ApiServer
from tests.support.rig import FakeRig
from tests.support.standin import StandIn


@contextlib.contextmanager
def listening(path):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        listener.listen()
        yield


@pytest.fixture
def plugin_dir():
    with tempfile.TemporaryDirectory() as name, listening(f"{name}/kubelet.sock"), listening(f"{name}/pods"):
        yield Path(name)


@pytest.fixture
def doctor(capsys, monkeypatch, tmp_path, plugin_dir):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setenv("NODE_NAME", "node-7")

    def doctor(*arguments, rig=None):
        rig = rig or FakeRig(tmp_path)
        for name, value in rig.env.items():
            monkeypatch.setenv(name, value)
        places = [f"--plugin-dir={plugin_dir}", f"--pod-resources-socket={plugin_dir}/pods"]
        places += [f"--state-dir={tmp_path}", f"--host-root={tmp_path}"]
        status = main(["doctor", *places, *rig.flags, *map(str, arguments)])
        return status, capsys.readouterr().out

    return doctor


def failures(out):
    return [line for line in out.splitlines() if line.startswith("FAIL")]


def test_a_sound_installation_passes_without_credentials(doctor):
    status, out = doctor()
    assert (status, failures(out)) == (0, [])
    assert "no API credentials" in out


def test_a_stopped_kubelet_fails_with_a_remedy(doctor, plugin_dir):
    (plugin_dir / "kubelet.sock").unlink()
    status, out = doctor()
    assert (status, len(failures(out))) == (1, 1)
    assert "Start kubelet" in out


def test_only_a_live_plugin_competes(doctor, plugin_dir):
    with listening(plugin_dir / "Ascend910.sock"), listening(plugin_dir / "rdma.sock"):
        [failure] = failures(doctor()[1])
    assert "Ascend910.sock" in failure
    assert doctor()[0] == 0


def test_a_broken_driver_does_not_stop_the_other_checks(doctor, tmp_path):
    rig = StandIn(tmp_path)
    rig.loading()
    status, out = doctor(rig=rig)
    assert status == 1
    assert "loading" in failures(out)[0]
    assert "kubelet.sock accepts connections" in out


def test_access_and_version_come_from_the_api_server(doctor, tmp_path):
    def review(request):
        if request.resource == "selfsubjectaccessreviews":
            asked = request.body["spec"]["resourceAttributes"]
            request.body["metadata"]["name"] = uuid.uuid4().hex
            request.body["status"] = {"allowed": asked["subresource"] != "status"}

    with ApiServer(tmp_path / "api") as server:
        server.before = review
        about = {"kubeletVersion": "v1.22.4", "containerRuntimeVersion": "containerd://1.6.0"}
        server.put("nodes", {"metadata": {"name": "node-7"}, "status": {"nodeInfo": about}})
        status, out = doctor("--kubeconfig", server.kubeconfig)
        assert status == 1
        assert failures(out)[0].endswith("not allowed to patch nodes/status")
        assert "v1.22.4 cannot confirm" in out
        server.stop()
        _, report = doctor("--kubeconfig", server.kubeconfig, "--report")
        server.start()
    assert "does not serve us" in report
    assert "127.0.0.1" not in report


def test_the_report_changes_nothing_and_identifies_nothing(doctor, tmp_path):
    rig = StandIn(tmp_path, "800t-a2")
    rig.fault(2)
    doctor("--report", tmp_path / "report.json", rig=rig)
    text = (tmp_path / "report.json").read_text()
    chips = json.loads(text)["hardware"]["chips"]
    assert [chip["board_id"] for chip in chips] == [chip.board_id for chip in rig.machine.chips]
    assert chips[2]["calls"]["health"]["faults"][0]["code"] == 0x8C03A000
    for chip in rig.machine.chips:
        assert not [
            secret for secret in (chip.serial, chip.die_id, chip.ip, chip.pci_address) if secret in text
        ]
    assert (rig.mutations(), rig.resets()) == ([], [])

import json
from pathlib import Path

import pytest

from npud.cli.main import main
from tests.support.rig import FakeRig, make_rig

POSTED = sorted((Path(__file__).parents[3] / "shared/data/npu-smi/info").glob("*.txt"))
PASTE = """\
| npu-smi 24.1.0                   Version: 24.1.0                                               |
+---------------------------+---------------+----------------------------------------------------+
| NPU   Name                | Health        | Power(W)    Temp(C)           Hugepages-Usage(page)|
| Chip                      | Bus-Id        | AICore(%)   Memory-Usage(MB)  HBM-Usage(MB)        |
+===========================+===============+====================================================+
| 5     910B3               | Alarm         | 91.0        41                0    / 0             |
| 0                         | 0000:C1:00.0  | 0           0    / 0          3000 / 65536         |
+===========================+===============+====================================================+
"""


@pytest.fixture
def inspect(capsys, tmp_path):
    def inspect(*arguments):
        status = main(["inspect", f"--state-dir={tmp_path}", *map(str, arguments)])
        return status, *capsys.readouterr()

    return inspect


@pytest.mark.parametrize("backend", ["fake", "dcmi", "npu-smi"])
def test_json_has_ids_health_and_domains(inspect, tmp_path, monkeypatch, backend):
    rig = make_rig(backend, tmp_path, "300i-pro")
    for name, value in rig.env.items():
        monkeypatch.setenv(name, value)
    rig.fault(3)
    rig.add_process(4, 99)
    status, out, _ = inspect("--json", *rig.flags)
    data = json.loads(out)
    assert (status, data["backend"]) == (0, backend)
    assert [(chip["device"], chip["card_id"], chip["health"], chip["pids"]) for chip in data["chips"]] == [
        ("Ascend310P-1", 2, "ok", []),
        ("Ascend310P-3", 5, "critical", []),
        ("Ascend310P-4", 7, "ok", [99]),
        ("Ascend310P-6", 13, "ok", []),
    ]
    assert data["chips"][1]["faults"][0]["code"] == "8C03A000"
    assert [domain["chips"] for domain in data["domains"]] == [[1], [3], [4], [6]]


def test_the_table_explains_faults_and_missing_cards(inspect, tmp_path):
    rig = FakeRig(tmp_path, "900-a3")
    rig.fault(9)
    rig.drop(15)
    _, out, _ = inspect("--backend=fake")
    row = next(line.split() for line in out.splitlines() if line.startswith("Ascend910-9 "))
    assert row[-5:] == ["critical", "ok", "none", "8-9", "0-1,8-9"]
    assert "Chip 9 has fault 8C03A000" in out
    assert "not shown: 1" in out


def test_looking_at_another_machine_leaves_the_state_directory_alone(inspect, tmp_path):
    FakeRig(tmp_path, "300i-pro")
    assert "Atlas 300I Duo" in inspect("--backend=fake", "--machine=300i-duo")[1]
    assert "Atlas 300I Pro" in inspect("--backend=fake")[1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_paste_is_read_and_a_missing_process_table_is_not_idle(inspect, tmp_path, encoding):
    paste = tmp_path / "paste.txt"
    paste.write_text(PASTE, encoding, newline="\r\n")
    [chip] = json.loads(inspect("--json", "--from-npu-smi", paste)[1])["chips"]
    assert (chip["card"], chip["health"], chip["memory_total_mb"]) == (5, "Alarm", 65536)
    assert inspect("--from-npu-smi", paste)[1].split()[-1] == "unknown"


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "No such file"), ("", "empty"), ("hello", "no chip table"), (2 << 20, "longer")],
)
def test_a_bad_paste_is_one_line(inspect, tmp_path, content, cause):
    paste = tmp_path / "paste.txt"
    if content is not None:
        paste.write_text("x" * content if isinstance(content, int) else content)
    status, out, err = inspect("--json", "--from-npu-smi", paste)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert cause in err


@pytest.mark.parametrize("sample", POSTED, ids=lambda path: path.stem)
def test_posted_samples_read_as_labelled(inspect, sample):
    label = json.loads(sample.with_suffix(".json").read_text())
    assert json.loads(inspect("--json", "--from-npu-smi", sample)[1])["chips"] == label["chips"]

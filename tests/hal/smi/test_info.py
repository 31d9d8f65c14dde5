import json
import random
from pathlib import Path

import pytest

from npuhal.smi.info import parse_info
from npuhal.smi.text import Unreadable, decode_output
from tests.support.smi.mangle import DISGUISES, mangle

POSTED = Path(__file__).parents[4] / "shared/data/npu-smi/info"

A3 = """\
+------------------------------------------------------------------------------------+
| npu-smi 25.3.0                Version: 25.3.rc2                                    |
+------------------+--------------+--------------------------------------------------+
| NPU   Name       | Health       | Power(W)   Temp(C)          Hugepages-Usage(page)|
| Chip  Phy-ID     | Bus-Id       | AICore(%)  Memory-Usage(MB) HBM-Usage(MB)        |
+==================+==============+==================================================+
| 2     Ascend910  | Warning      | 171.5      44               9    / 12            |
| 0     4          | 0000:91:00.0 | 63         0    / 0         60123/ 65536         |
+------------------------------------------------------------------------------------+
| 2     Ascend910  | OK           | -          41               0    / 0             |
| 1     5          | 0000:93:00.0 | 0          0    / 0         2900 / 65536         |
+==================+==============+==================================================+
| 6     Ascend910  | UNKNOWN      | 0.0        0                0    / 0             |
| 0     12         | NA           | 0          0    / 0         0    / 0             |
+==================+==============+==================================================+
+------------------+--------------+-------------------+------------------------------+
| NPU     Chip     | Process id   | Process name      | Process memory(MB)           |
+==================+==============+===================+==============================+
| 2       0        | 4711         | my train|er       | 57000                        |
| 2       0        | 312          |                   | 110                          |
+==================+==============+===================+==============================+
| No running processes found in NPU 6                                                |
+==================+==============+===================+==============================+
"""

LAYOUTS = {
    "DDR, no hugepages": """
| NPU   Name  | Health       | Power(W)   Temp(C)          |
| Chip  Device| Bus-Id       | AICore(%)  Memory-Usage(MB) |
| 96    X1    | Alarm        | NA         51               |
| 0     3     | 0000:0A:00.0 | 7          1200 / 8192      |""",
    "950": """
| NPU ID | Name | Health       | Power(W)     Temp(C)  Hugepages-Usage(page)     |
|        |      | Bus-Id       | NPU Util(%)  Memory-Usage(MB)  HBM-Usage(MB)    |
| 96     | X1   | Alarm        | 200.1        51       0 / 0                     |
|        |      | 0000:0A:00.0 | 7            0 / 0             1200/ 8192       |""",
    "moved and added columns": """
| Health       | NPU   Name | Fan Speed(%)  Temp(C)  HBM Temp(C)  Power(W)  |
| Bus-Id       | Chip       | HBM-Usage(MB)  Memory-Usage(MB)  AICore(%)    |
| ALARM        | 96    X1   | 30            51       77           88.0      |
| 0000:0A:00.0 | 0          | 1200/8192      5 / 16            7            |""",
    "one row a chip": """
| NPU | Chip | Name | Health | Bus-Id       | Temp(C) | HBM-Usage(MB) |
| 96  | 0    | X1   | Alarm  | 0000:0A:00.0 | 51      | 1200 / 8192   |""",
    "no header, blank power": """
| 96    X1    | Alarm        |            51        0 / 0  |
| 0     3     | 0000:0A:00.0 | 7          1200 / 8192      |""",
}


def test_a_whole_table():
    info = parse_info(A3)
    assert (info.version, info.warnings) == ("25.3.rc2", ())
    assert [(c.card, c.chip, c.physical_id, c.health, c.power_w, c.memory.used_mb) for c in info.chips] == [
        (2, 0, 4, "Warning", 171.5, 60123),
        (2, 1, 5, "OK", None, 2900),
        (6, 0, 12, "UNKNOWN", 0, 0),
    ]
    assert [chip.pids for chip in info.chips] == [(4711, 312), None, ()]


@pytest.mark.parametrize("text", LAYOUTS.values(), ids=list(LAYOUTS))
def test_values_are_found_by_their_headings(text):
    info = parse_info(text)
    assert info.as_dict()["chips"] == [
        {
            "card": 96,
            "chip": 0,
            "name": "X1",
            "health": "Alarm",
            "bus_id": "0000:0A:00.0",
            "temperature_c": 51,
            "memory_used_mb": 1200,
            "memory_total_mb": 8192,
            "pids": [],
        }
    ]
    assert info.chips[0].pids is None  # without a process table, nothing is known


@pytest.mark.parametrize("disguise", DISGUISES.values(), ids=list(DISGUISES))
def test_a_paste_reads_like_the_original(disguise):
    assert parse_info(disguise(A3)) == parse_info(A3)


def test_a_file_saved_by_powershell():
    assert parse_info(decode_output(A3.encode("utf-16"))) == parse_info(A3)


def test_half_an_entry_is_left_out_and_never_joined_to_another():
    lines = A3.splitlines()
    info = parse_info("\n".join(lines[:7] + lines[8:9] + lines[10:]))
    assert [chip.physical_id for chip in info.chips] == [12]
    assert [warning[:6] for warning in info.warnings] == ["Line 7", "Line 9", "Proces"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "it is empty"),
        ("dcmi module initialize failed. ret is -8005\n", "-8005"),
        (A3 + A3, "repeats the chip table"),
        (A3.replace("4711 ", "47#1 "), "line 19 .* is damaged"),
        ("|" * (2 << 20), "longer than"),
    ],
    ids=["empty", "error", "twice", "damaged", "huge"],
)
def test_what_cannot_be_read_is_named(text, cause):
    with pytest.raises(Unreadable, match=cause):
        parse_info(text)


def check_mangled(text, rounds):
    busy = {(chip.card, chip.chip, chip.bus_id) for chip in parse_info(text).chips if chip.pids}
    for seed in range(rounds):
        try:
            chips = parse_info(mangle(text, random.Random(seed))).chips
        except Unreadable:
            continue
        assert not busy & {(chip.card, chip.chip, chip.bus_id) for chip in chips if chip.pids == ()}, seed


def test_mangled_output_never_makes_a_busy_chip_idle():
    check_mangled(A3, 600)


@pytest.mark.skipif(not POSTED.is_dir(), reason="the posted samples are not beside the repository")
@pytest.mark.parametrize("path", sorted(POSTED.glob("*.txt")), ids=lambda path: path.stem)
def test_posted_output(path):
    text, labels = path.read_text(), json.loads(path.with_suffix(".json").read_text())
    del labels["source"]
    for disguise in (str, *DISGUISES.values()):
        assert parse_info(disguise(text)).as_dict() == labels
    check_mangled(text, 30)

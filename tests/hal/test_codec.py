import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from npuhal.codec import decode, encode
from npuhal.model import (
    BackendName,
    Chip,
    FaultCode,
    Health,
    Inventory,
    PhysicalId,
    Severity,
    SuperPod,
    Telemetry,
)


@dataclass(frozen=True)
class Tree:
    by_chip: Mapping[PhysicalId, Health] = field(default_factory=dict)
    by_severity: dict[Severity, frozenset[int]] = field(default_factory=dict)
    by_name: dict[str, tuple[int, str]] = field(default_factory=dict)
    path: Path | None = None
    children: "tuple[Tree, ...]" = ()


CHIP = Chip(
    id=4,
    logic_id=0,
    card_id=9,
    device_id=0,
    name="910B4",
    super_pod=SuperPod(id=1, server_index=2, device_id=3),
)


@pytest.mark.parametrize(
    "value",
    [
        Inventory(backend=BackendName.NPU_SMI, chips=(CHIP,)),
        Telemetry(power_w=1.5, counters={"a:b": 2.0}),
        Tree(
            by_chip={3: Health(Severity.MAJOR, (FaultCode(0x8C03A000, "故障"),))},
            by_severity={Severity.MINOR: frozenset({2, 1})},
            by_name={"7": (1, "x")},
            children=(Tree(path=Path("/a")),),
        ),
    ],
)
def test_values_survive_json(value):
    assert decode(type(value), json.loads(json.dumps(encode(value)))) == value


def test_missing_fields_default_and_unknown_keys_are_ignored():
    assert decode(Health, {"severity": 0, "later": 1}) == Health(Severity.OK)


def test_sets_encode_in_order():
    assert encode(frozenset({64, 1, 8})) == [1, 8, 64]


@pytest.mark.parametrize(
    ("kind", "data", "message"),
    [
        (int, True, "expected a whole number"),
        (float, float("nan"), "finite"),
        (float, 10**400, "finite"),
        (Severity, True, "one of 0, 1, 2, 3"),
        (Severity, [], "one of"),
        (Health, {}, "severity is missing"),
        (Health, {"severity": 1, "faults": [{"code": "x"}]}, r"^faults\[0\]\.code: expected a whole number"),
        (Tree, {"by_chip": {"x": {"severity": 0}}}, r"^by_chip\.x: expected a whole number"),
        (Tree, {"by_name": {"a": [1]}}, "a list of 2"),
        (tuple[str, ...], "abc", "expected a list"),
    ],
)
def test_bad_data_names_the_place(kind, data, message):
    with pytest.raises(ValueError, match=message):
        decode(kind, data)

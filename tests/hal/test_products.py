from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npuhal.fake.machines import MACHINES
from npuhal.layout import Family, Use
from npuhal.model import BackendName, Inventory
from npuhal.products import layout_of, model_of, template_named, vnpu_ids

ALL_8 = [tuple(range(8))]
ALL_16 = [tuple(range(16))]
EACH_OF_8 = [(chip,) for chip in range(8)]
FOURS = [(0, 1, 2, 3), (4, 5, 6, 7)]
PAIRS = [(0, 1), (2, 3), (4, 5), (6, 7)]
A3_DOMAINS = [(0, 1, 8, 9), (2, 3, 10, 11), (4, 5, 12, 13), (6, 7, 14, 15)]


def layout(machine, *, without=(), silent=0, backend=BackendName.DCMI, **facts):
    chips = tuple(replace(chip, **facts) for chip in MACHINES[machine].chips if chip.id not in without)
    return layout_of(Inventory(backend=backend, chips=chips, silent_cards=silent))


def domains(found):
    return [domain.chips for domain in found.domains]


@pytest.mark.parametrize("machine", MACHINES)
def test_domains_are_what_the_hardware_resets(machine):
    found = layout(machine)
    resettable = tuple(domain.chips for domain in found.domains if not domain.refusal)
    assert resettable == MACHINES[machine].reset_groups
    assert found.warnings == ()


@pytest.mark.parametrize(
    ("machine", "family", "use", "type_name", "groups"),
    [
        ("800-9000", Family.ASCEND_910, Use.TRAINING, "Ascend910", FOURS),
        ("900-pod", Family.ASCEND_910, Use.TRAINING, "Ascend910", FOURS),  # the 300I A2's board id
        ("800i-a2", Family.A2, Use.EITHER, "Ascend910", ALL_8),
        ("800t-a2", Family.A2, Use.EITHER, "Ascend910", ALL_8),
        ("900-a2-pod", Family.A2, Use.TRAINING, "Ascend910", ALL_8),
        ("800i-a2-no-hccs", Family.A2, Use.INFERENCE, "Ascend910", EACH_OF_8),
        ("300i-a2", Family.A2, Use.INFERENCE, "Ascend910", EACH_OF_8[:4]),
        ("200t-a2-box16", Family.A2, Use.TRAINING, "Ascend910", [*ALL_8, tuple(range(8, 16))]),
        ("9000-a3", Family.A3, Use.TRAINING, "Ascend910", PAIRS),
        ("800i-a3", Family.A3, Use.INFERENCE, "Ascend910", [(n, n + 1) for n in range(0, 16, 2)]),
        ("300i-3010", Family.ASCEND_310, Use.INFERENCE, "Ascend310", FOURS),
        ("300i-duo", Family.ASCEND_310P, Use.INFERENCE, "Ascend310P", PAIRS),
        ("300i-pro", Family.ASCEND_310P, Use.INFERENCE, "Ascend310P", [(1,), (3,), (4,), (6,)]),
        ("200i-a2", Family.ASCEND_310B, Use.INFERENCE, "Ascend310", [(0,)]),
        ("350", Family.ASCEND_950, Use.INFERENCE, "npu", EACH_OF_8[:4]),
    ],
)
def test_identity_and_placement(machine, family, use, type_name, groups):
    found = layout(machine)
    assert {(m.family, m.use, m.type_name) for m in found.models.values()} == {(family, use, type_name)}
    assert list(found.groups) == groups


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("910B", Family.ASCEND_910),
        ("910PremiumA", Family.ASCEND_910),
        ("Ascend 910B2", Family.A2),
        ("A2G3", Family.A2),
        ("Ascend910", Family.A3),
        ("I2", Family.ASCEND_310P),
        ("310B1", Family.ASCEND_310B),
        ("Ascend310", Family.ASCEND_310),
        ("Ascend950DT", Family.ASCEND_950),
    ],
)
def test_family_by_name(name, family):
    assert model_of(replace(MACHINES["800i-a2"].chips[0], name=name, board_id=None)).family is family


SMI = {"backend": BackendName.NPU_SMI}
DOUBTS = {
    "A2: board says HCCS, links are down": ("800i-a2", {"hccs_peers": ()}, ALL_8, False),
    "A2: board says none, topology says HCCS": ("800i-a2", {"board_id": 0x33}, ALL_8, True),
    "A2: board says none, topology unknown": ("800i-a2-no-hccs", {"hccs_peers": None}, EACH_OF_8, False),
    "A2: 64 GB board without HCCS": ("800i-a2-no-hccs", {"board_id": 0x37}, EACH_OF_8, False),
    "A2: no board id, certainly no links": ("800i-a2-no-hccs", {"board_id": None}, EACH_OF_8, True),
    "A2: neither known": ("800i-a2-no-hccs", {"board_id": 0x7F, "hccs_peers": None}, ALL_8, True),
    "A2 box with HCCS off": ("200i-a2-box", {"hccs_peers": ()}, EACH_OF_8, False),
    "A2 box, topology unknown": ("200i-a2-box", {"hccs_peers": None}, ALL_8, True),
    "910 with a chip missing": ("800-9000", {"without": {1}}, [(0, 2, 3), (4, 5, 6, 7)], False),
    "910 on an unknown board": ("800-9000", {"board_id": 0x11}, ALL_8, True),
    "910 through npu-smi": ("800-9000", SMI, ALL_8, True),
    "910 in AMP mode through npu-smi": ("800-9000", {**SMI, "smp": False}, FOURS, False),
    "A3 with no word on its partner": ("900-a3", {"partner_card": None}, A3_DOMAINS, False),
    "A3, unknown board": ("900-a3", {"board_id": 0x70, "mainboard_id": None}, A3_DOMAINS, True),
    "A3, nothing known": (
        "900-a3",
        dict.fromkeys(["board_id", "mainboard_id", "partner_card"]),
        ALL_16,
        True,
    ),
    "A3 through npu-smi": ("900-a3", SMI, ALL_16, True),
    "rebranded Duo": ("300i-duo", {"product_type": "A300I DuoA", "board_id": None}, PAIRS, False),
    "two chips on any 310P card": ("300i-duo", {"product_type": "Atlas 300I Pro"}, PAIRS, False),
    "unknown 310 card": ("300i-3010", {"product_type": "", "board_id": 0x77}, FOURS, True),
    "950 server": ("350", {"mainboard_id": 0x44}, FOURS[:1], True),
    "a chip of the future": ("800i-a2-no-hccs", {"name": "1000X"}, ALL_8, True),
}


@pytest.mark.parametrize(("machine", "changes", "expected", "warned"), DOUBTS.values(), ids=list(DOUBTS))
def test_doubt_takes_the_larger_domain(machine, changes, expected, warned):
    found = layout(machine, **changes)
    assert domains(found) == expected
    assert not any(domain.refusal for domain in found.domains)
    assert len(found.warnings) == int(warned)


@pytest.mark.parametrize(
    ("machine", "without", "refused"),
    [
        ("800i-a2", {7}, [tuple(range(7))]),
        ("800i-a2-no-hccs", {7}, []),
        ("800-9000", {1}, [(0, 2, 3)]),
        ("900-a3", {8, 9}, [(0, 1)]),
        ("900-a3", {3}, [(2, 10, 11)]),
        ("300i-duo", {3}, [(2,)]),
        ("300i-duo", {2, 3}, []),
        ("300i-3000", {5}, [(4, 6, 7)]),
        ("300i-3010", {5}, []),
    ],
)
def test_a_silent_card_refuses_only_the_domains_it_may_be_in(machine, without, refused):
    found = layout(machine, without=without, silent=1)
    assert [domain.chips for domain in found.domains if "never answered" in domain.refusal] == refused


def test_calls():
    assert layout("300i-duo").domains[1].plan({3}).calls == (2,)
    assert layout("300i-3000").domains[0].plan({3, 1}).calls == (1, 3)
    assert layout("800i-a2").domains[0].plan({3, 1}).calls == (1,)
    assert "first chip" in layout("300i-duo", without={0}).domains[0].refusal
    assert layout("200i-soc-a1").domains[0].refusal == "the Atlas 200I SoC A1 has no hot reset"


def test_only_a3_through_dcmi_falls_back_to_the_bmc():
    with_fallback = {name for name in MACHINES if layout(name).domains[0].out_of_band_fallback}
    assert with_fallback == {name for name, machine in MACHINES.items() if machine.has_out_of_band}
    assert not layout("900-a3", **SMI).domains[0].out_of_band_fallback


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_lost_facts_never_split_what_resets_together(data):
    machine = MACHINES[data.draw(st.sampled_from(sorted(MACHINES)))]
    facts = st.sets(
        st.sampled_from(["board_id", "mainboard_id", "hccs_peers", "partner_card", "smp", "type"])
    )
    chips = []
    for chip in machine.chips:
        lost = data.draw(facts)
        if data.draw(st.integers(0, 9)) < 9:
            unknown = dict.fromkeys(lost - {"type"})
            chips.append(replace(chip, product_type="" if "type" in lost else chip.product_type, **unknown))
    silent = len(machine.chips) - len(chips)
    backend = data.draw(st.sampled_from(BackendName))
    found = layout_of(Inventory(backend=backend, chips=tuple(chips), silent_cards=silent))
    for partition in (domains(found), found.groups):
        assert sorted(chip for part in partition for chip in part) == [chip.id for chip in chips]
    for domain in found.domains:
        reached = {peer for chip in domain.chips for peer in machine.group_of(chip)}
        assert domain.refusal or reached <= set(domain.chips)


@pytest.mark.parametrize(
    ("machine", "largest", "memory_gb"),
    [
        ("300i-pro", "vir04_4c_dvpp", 12),
        ("300i-duo", "vir04_4c_dvpp", 24),
        ("800-9000", "vir16", 16),
        ("800i-a2", "vir10_4c_16g_m", 16),
        ("900-a2-pod", "vir10_3c_32g", 32),
        ("800t-a2", "vir12_3c_32g", 32),
        ("800i-a3", "vir10_3c_32g", 32),
    ],
)
def test_templates_follow_cores_and_memory(machine, largest, memory_gb):
    template = model_of(MACHINES[machine].chips[0]).templates[-1]
    assert (template.name, template.memory_gb) == (largest, memory_gb)


def test_template_names_and_vnpu_ids():
    assert template_named("vir10_3c_16g_nm").suffix == "10c.3cpu.16g.ndvpp"
    assert template_named("vir03_1c_8g").ai_cores == 3
    assert template_named("vir99") is None
    assert vnpu_ids(3) == range(148, 164)


def test_what_containers_get():
    def nodes(machine):
        return model_of(MACHINES[machine].chips[0]).device_nodes

    assert [node.host_paths for node in nodes("800i-a2") if node.required] == [("/dev/davinci_manager",)]
    assert ("/dev/svm0",) in [node.host_paths for node in nodes("200i-soc-a1") if node.required]
    manager = nodes("200i-a2")[0]
    assert manager.host_paths[0] == "/dev/davinci_manager_docker"
    assert manager.container_path == "/dev/davinci_manager"

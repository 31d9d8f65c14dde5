import pytest

from npuhal.errors import Busy, HalError, NotPermitted, Unsupported
from npuhal.model import ResetPlan, Vnpu


def test_the_longest_template_name_survives(host):
    _, backend = host()
    expected = Vnpu(id=116, template="vir10_3c_16g_nm")
    assert backend.create_vnpu(1, expected.template, 116) == expected
    assert backend.vnpus(1) == backend.describe(1).vnpus == (expected,)


@pytest.mark.parametrize(
    ("templates", "one_more"),
    [(["vir04_3c", "vir04_3c"], "vir01"), (["vir01"] * 7, "vir01"), (["vir04"], "vir04"), ([], "vir16")],
    ids=["cores", "AI CPUs", "AI CPUs of two halves", "another chip's template"],
)
def test_a_chip_holds_only_so_much(host, templates, one_more):
    rig, backend = host("300i-pro")
    for vnpu_id, template in enumerate(templates, 116):
        backend.create_vnpu(1, template, vnpu_id)
    with pytest.raises(HalError, match=f"cannot create vNPU 130 from the template {one_more}"):
        backend.create_vnpu(1, one_more, 130)
    assert [vnpu.template for vnpu in rig.vnpus(1)] == templates


@pytest.mark.parametrize("vnpu_id", [0xFFFF, -1, 0xFFFFFFFF, 2**32 + 116])
def test_an_id_that_could_mean_another_never_reaches_the_driver(host, vnpu_id):
    rig, backend = host("300i-pro")
    rig.add_vnpu(1, "vir01", 116)
    with pytest.raises(HalError, match="not the id of one vNPU"):
        backend.destroy_vnpu(1, vnpu_id)
    with pytest.raises(HalError, match="not the id of one vNPU"):
        backend.create_vnpu(1, "vir01", vnpu_id)
    assert rig.mutations() == []


@pytest.mark.parametrize("template", ["", "v" * 32, "vir01\0x"])
def test_a_name_that_does_not_fit_never_reaches_the_driver(host, template):
    rig, backend = host("300i-pro")
    with pytest.raises(HalError, match="not the name of a vNPU template"):
        backend.create_vnpu(1, template, 116)
    assert rig.mutations() == []


def test_destroying_spares_one_in_use_and_forgives_one_that_is_gone(host):
    rig, backend = host("300i-pro")
    rig.add_vnpu(1, "vir01", 116)
    rig.add_vnpu(1, "vir02", 117)
    rig.use_vnpu(1, 117)
    with pytest.raises(Busy):
        backend.destroy_vnpu(1, 117)
    backend.destroy_vnpu(1, 116)
    backend.destroy_vnpu(1, 116)
    assert backend.vnpus(1) == (Vnpu(id=117, template="vir02", in_use=True),)
    assert [(call.call, call.detail) for call in rig.mutations()] == [("dcmi_set_destroy_vdevice", "116")]


def test_a_950_cannot_be_split(host):
    _, backend = host("350")
    assert backend.vnpus(0) == ()
    with pytest.raises(Unsupported):
        backend.create_vnpu(0, "vir01", 100)


def test_share_mode_needs_privilege_and_ends_with_a_reset(host):
    rig, backend = host("300i-pro")
    backend.set_shared(3, True)
    assert (rig.shared(1), rig.shared(3)) == (False, True)
    backend.reset(ResetPlan(chips=(3,), calls=(3,)))
    assert not rig.shared(3)
    rig.deny()
    with pytest.raises(NotPermitted, match="privileged container"):
        backend.set_shared(3, True)

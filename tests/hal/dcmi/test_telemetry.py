from dataclasses import replace

import pytest

from npuhal.errors import Hung, NotReady
from npuhal.model import Telemetry, VnpuUsage


def test_an_a2_gives_every_reading_in_its_unit(host):
    _, backend = host()
    telemetry = backend.telemetry(1)
    assert replace(telemetry, counters={}) == Telemetry(
        temperature_c=42,
        power_w=93.5,
        voltage_v=0.85,
        ai_core_mhz=1650,
        ai_core_percent=37,
        vector_percent=12,
        cube_percent=14,
        overall_percent=13,
        hbm_used_mb=2800,
        hbm_total_mb=32768,
        hbm_temperature_c=39,
        hbm_percent=6,
        hbm_bandwidth_percent=10,
    )
    some = {
        "hbm_ecc_enable_flag": 1,
        "hbm_ecc_total_double_bit_error_cnt": 5,
        "hbm_ecc_single_bit_isolated_pages_cnt": 6,
        "hccs_statistic_info_rx_cnt_1": 2001,
        "hccs_statistic_info_crc_err_cnt_7": 7,
        "hccs_bandwidth_info_tx_2": 2.5,
        "hccs_bandwidth_info_total_rx": 29.75,
        "pcie_rx_p_bw:avgPcieBw": 44,
        "pcie_tx_cpl_bw:maxPcieBw": 29,
    }
    assert some.items() <= telemetry.counters.items()
    assert len(telemetry.counters) == 7 + 21 + 17 + 18


def test_an_a3_counts_sio_errors(host):
    _, backend = host("900-a3")
    assert {"sio_crc_tx_err_cnt": 1, "sio_crc_rx_err_cnt": 2}.items() <= backend.telemetry(0).counters.items()


def test_a_310p_has_ddr_its_cards_power_and_vnpus(host):
    rig, backend = host("300i-pro")
    rig.add_vnpu(3, "vir02", 148)
    assert backend.telemetry(3) == Telemetry(
        temperature_c=44,
        power_w=93.5,
        voltage_v=0.85,
        ai_core_mhz=1650,
        ai_core_percent=37,
        ddr_used_mb=1400,
        ddr_total_mb=21527,
        vnpus=(VnpuUsage(id=148, ai_cores=2, ai_core_percent=21, memory_used_mb=512, memory_total_mb=6144),),
    )


def test_an_older_release_is_asked_for_each_utilization(host):
    _, backend = host(without=("dcmi_get_device_multi_utilization_rate",))
    got = backend.telemetry(0)
    assert (got.ai_core_percent, got.vector_percent, got.overall_percent, got.cube_percent) == (
        37,
        12,
        13,
        None,
    )


@pytest.mark.parametrize("machine", ["800i-a2", "300i-pro", "350"])
@pytest.mark.parametrize("sentinel", [0x7FFD, 0x7FFF])
def test_the_mcus_sentinels_are_failed_readings(host, machine, sentinel):
    rig, backend = host(machine)
    rig.set(1, temperature=sentinel, power=sentinel, voltage=sentinel, utilization=sentinel)
    got = backend.telemetry(1)
    assert (got.temperature_c, got.power_w, got.voltage_v, got.ai_core_percent) == (None,) * 4
    assert got.ai_core_mhz == 1650


def test_zero_and_frost_are_readings(host):
    rig, backend = host()
    rig.set(0, temperature=-5, utilization=0)
    got = backend.telemetry(0)
    assert (got.temperature_c, got.ai_core_percent) == (-5, 0)


def test_a_failed_reading_is_tried_again_and_an_unsupported_one_is_not(host):
    rig, backend = host()
    rig.fail("dcmi_get_device_temperature", -8009, count=1)
    assert [backend.telemetry(0).temperature_c for _ in range(2)] == [None, 41]
    assert rig.calls()["dcmi_get_device_memory_info_v3"] == 1


def test_a_chip_that_gives_nothing_is_an_error(host):
    rig, backend = host()
    backend.chip_ids()
    rig.drop(0)
    with pytest.raises(NotReady):
        backend.telemetry(0)


def test_a_round_ends_at_the_first_timeout(host):
    rig, backend = host()
    backend.chip_ids()
    rig.configure(timeout_ns=10**6)
    rig.hang(0)
    before = rig.calls().total()
    with pytest.raises(Hung):
        backend.telemetry(0)
    assert rig.calls().total() == before + 1

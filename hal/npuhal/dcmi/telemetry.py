"""One round of a chip's readings."""

from __future__ import annotations

from collections.abc import Callable
from ctypes import byref, c_int
from typing import TypeVar

from npuhal.dcmi import structs, vnpus
from npuhal.dcmi.devices import Device
from npuhal.errors import HalError, Hung, NotPermitted, Unsupported
from npuhal.model import Telemetry

T = TypeVar("T")

_FAILED_READINGS = (0x7FFD, 0x7FFF)  # the MCU's "invalid" and "read failed", which come with return code 0
_FAILED_COUNT = 0xFFFFFFFF
_AI_CORE, _HBM, _VECTOR, _OVERALL = 2, 6, 12, 13
_AI_CORE_CLOCK = 7
_HBM_ECC = 2
_HCCS_STATISTICS, _SIO_ERRORS = (16, 3), (56, 0)
_HCCS_LINKS = range(1, 8)
# Bandwidth is sampled while the call blocks, and health queries wait behind it.
_SAMPLE_MS = 20


class Meter:
    """Reads one chip, and stops asking for what the driver says it lacks."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._lacking: set[tuple[object, ...]] = set()
        self._failure: HalError | None = None

    def read(self) -> Telemetry:
        self._failure = None
        hbm = self._ask(_hbm)
        ddr = self._ask(_ddr)
        engines = self._ask(_engines)
        power = self._sensor(Device.signed, "get_device_power_info")
        if power is None:
            power = self._sensor(_card_power)
        volts = self._sensor(Device.unsigned, "get_device_voltage")
        telemetry = Telemetry(
            temperature_c=self._sensor(Device.signed, "get_device_temperature"),
            power_w=None if power is None else power / 10,
            voltage_v=None if volts is None else volts / 100,
            ai_core_mhz=self._sensor(Device.unsigned, "get_device_frequency", _AI_CORE_CLOCK),
            ai_core_percent=_percent(engines.aicore_util) if engines else self._utilization(_AI_CORE),
            vector_percent=_percent(engines.aiv_util) if engines else self._utilization(_VECTOR),
            cube_percent=_percent(engines.aic_util) if engines else None,
            overall_percent=_percent(engines.npu_util) if engines else self._utilization(_OVERALL),
            hbm_used_mb=hbm.memory_usage if hbm else None,
            hbm_total_mb=hbm.memory_size if hbm else None,
            hbm_temperature_c=hbm.temp if hbm and hbm.temp not in _FAILED_READINGS else None,
            hbm_percent=self._utilization(_HBM) if hbm else None,
            hbm_bandwidth_percent=_percent(hbm.bandwith_util_rate) if hbm else None,
            ddr_used_mb=ddr.memory_size - ddr.memory_available if ddr else None,
            ddr_total_mb=ddr.memory_size if ddr else None,
            counters={
                name: float(value)
                for group in (_ecc, _hccs_traffic, _hccs_bandwidth, _pcie_bandwidth, _sio_errors)
                for name, value in (self._ask(group) or {}).items()
                if value != _FAILED_COUNT
            },
            vnpus=self._ask(vnpus.usage) or (),
        )
        if self._failure and telemetry == Telemetry():
            raise self._failure
        return telemetry

    def _ask(self, read: Callable[..., T], *arguments: object) -> T | None:
        if (read, *arguments) in self._lacking:
            return None
        try:
            return read(self._device, *arguments)
        except (Unsupported, NotPermitted):
            self._lacking.add((read, *arguments))
        except Hung:
            raise
        except HalError as error:
            self._failure = self._failure or error
        return None

    def _sensor(self, read: Callable[..., int], *arguments: object) -> int | None:
        value = self._ask(read, *arguments)
        return None if value in _FAILED_READINGS or value == _FAILED_COUNT else value

    def _utilization(self, unit: int) -> int | None:
        return _percent(self._ask(Device.unsigned, "get_device_utilization_rate", unit))


def _percent(value: int | None) -> int | None:
    return value if value is not None and value <= 100 else None


def _card_power(device: Device) -> int:
    """A 310P has no meter of its own. The MCU has the whole card's."""
    power = c_int()
    device.call_card("mcu_get_power_info", byref(power))
    return power.value


def _hbm(device: Device) -> structs.HbmInfo | None:
    hbm = device.fill("get_device_hbm_info", structs.HbmInfo())
    return hbm if hbm.memory_size else None


def _ddr(device: Device) -> structs.MemoryInfo | None:
    ddr = device.fill("get_device_memory_info_v3", structs.MemoryInfo())
    return ddr if 0 < ddr.memory_size >= ddr.memory_available else None


def _engines(device: Device) -> structs.MultiUtilizationInfo:
    return device.fill("get_device_multi_utilization_rate", structs.MultiUtilizationInfo())


def _ecc(device: Device) -> dict[str, float]:
    ecc = device.fill("get_device_ecc_info", structs.EccInfo(), _HBM_ECC)
    fields = ["enable_flag"]
    for bits in ("single_bit", "double_bit"):
        fields += (f"{bits}_error_cnt", f"total_{bits}_error_cnt", f"{bits}_isolated_pages_cnt")
    return {f"hbm_ecc_{field}": getattr(ecc, field) for field in fields}


def _hccs_traffic(device: Device) -> dict[str, float]:
    traffic = device.info(_HCCS_STATISTICS, structs.HccsStatisticInfo())
    return {
        f"hccs_statistic_info_{field}_{link}": getattr(traffic, field)[link]
        for field in ("tx_cnt", "rx_cnt", "crc_err_cnt")
        for link in _HCCS_LINKS
    }


def _hccs_bandwidth(device: Device) -> dict[str, float]:
    rates = device.fill("get_hccs_link_bandwidth_info", structs.HccsBandwidthInfo(profiling_time=_SAMPLE_MS))
    values = {"profiling_time": _SAMPLE_MS, "total_tx": rates.total_txbw, "total_rx": rates.total_rxbw}
    for link in _HCCS_LINKS:
        values |= {f"tx_{link}": rates.tx_bandwidth[link], f"rx_{link}": rates.rx_bandwidth[link]}
    return {f"hccs_bandwidth_info_{name}": value for name, value in values.items() if value >= 0}


def _pcie_bandwidth(device: Device) -> dict[str, float]:
    """The exporter's `pcie_bw_type` label follows the name, after a colon."""
    buffer = structs.PcieLinkBandwidthInfo(profiling_time=_SAMPLE_MS)
    rates = device.fill("get_pcie_link_bandwidth_info", buffer)
    return {
        f"pcie_{field}:{label}": value
        for field in ("rx_p_bw", "rx_np_bw", "rx_cpl_bw", "tx_p_bw", "tx_np_bw", "tx_cpl_bw")
        for label, value in zip(("minPcieBw", "maxPcieBw", "avgPcieBw"), getattr(rates, field), strict=True)
    }


def _sio_errors(device: Device) -> dict[str, float]:
    errors = device.info(_SIO_ERRORS, structs.SioCrcErrStatisticInfo())
    return {"sio_crc_tx_err_cnt": errors.tx_error_count, "sio_crc_rx_err_cnt": errors.rx_error_count}

"""A chip's health, fault codes, processes and boot state."""

from __future__ import annotations

from ctypes import byref, c_int, c_uint, create_string_buffer

from npuhal.dcmi import structs
from npuhal.dcmi.devices import Device, optional
from npuhal.errors import HalError, Hung, NotPermitted, NotReady, Unsupported
from npuhal.model import FaultCode, Health, Process, Severity

_NO_DEVICE = 0xFFFFFFFF  # comes with return code 0
_MAX_CODES = 128
_MAX_TEXTS = 4096  # some 800 codes are known
_MAX_PROCESSES = 64  # The call takes no length. The manual says 32, but the library writes up to 64.
_NETWORK_UP = (0, 6)  # answering, or still initialising
_READY = 16  # 3 means that the chip's OS is up, but its services are not


class HealthReader:
    """Remembers the driver's text for each code, since asking messages the chip."""

    def __init__(self) -> None:
        self._texts: dict[int, str] = {}

    def read(self, device: Device) -> Health:
        severity, codes = _sample(device)
        if severity and not codes:
            # The fault may have ended between the two calls. Left so, it would look like one with no code.
            severity, codes = _sample(device)
        return Health(severity, tuple(FaultCode(code, self._text(device, code)) for code in codes))

    def _text(self, device: Device, code: int) -> str:
        if code in self._texts:
            return self._texts[code]
        found = optional(_code_text, device, code)
        if found is not None and len(self._texts) < _MAX_TEXTS:
            self._texts[code] = found
        return found or ""


def _sample(device: Device) -> tuple[Severity, tuple[int, ...]]:
    severity = _severity(device)
    try:
        return severity, _codes(device)
    except Unsupported:
        return severity, ()
    except Hung:
        raise
    except HalError:
        # Every failure comes back as one code. Health tells a chip that just went down from one
        # that lost its heartbeat, which is critical and can list nothing.
        if _severity(device) is Severity.CRITICAL:
            return Severity.CRITICAL, ()
        raise


def _severity(device: Device) -> Severity:
    value = device.unsigned("get_device_health")
    if value == _NO_DEVICE:
        raise NotReady(
            f"the driver no longer finds chip {device.id}: it is resetting or has dropped off the bus"
        )
    return Severity(min(value, Severity.CRITICAL))


def _codes(device: Device) -> tuple[int, ...]:
    count, codes = c_int(), (c_uint * _MAX_CODES)()
    device.call("get_device_errorcode_v2", byref(count), codes, _MAX_CODES)
    return tuple(dict.fromkeys(code for code in codes[: max(count.value, 0)] if code))


def _code_text(device: Device, code: int) -> str:
    buffer = create_string_buffer(256)
    device.call("get_device_errorcode_string", c_uint(code), buffer, len(buffer))
    return structs.text(buffer.value)


def network_healthy(device: Device) -> bool:
    return device.signed("get_device_network_health") in _NETWORK_UP


def processes(device: Device) -> tuple[Process, ...]:
    count, entries = c_int(), (structs.ProcMemInfo * _MAX_PROCESSES)()
    device.call("get_device_resource_info", entries, byref(count))
    if count.value < 0:
        raise HalError(f"the driver counts {count.value} processes on chip {device.id}")
    return tuple(Process(entry.proc_id, entry.proc_mem_usage >> 20) for entry in entries[: count.value])


def booted(device: Device) -> bool:
    try:
        return device.signed("get_device_boot_status") == _READY
    except (Unsupported, NotPermitted, Hung):
        raise
    except HalError:  # a chip on its way up gives any error
        return False

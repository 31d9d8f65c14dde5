"""IPMI through the kernel's /dev/ipmi0, as `linux/ipmi.h` defines it."""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import select
import time
from pathlib import Path

from npuhal.bmc.transport import TIMEOUT_S, refusal
from npuhal.errors import HalError, Hung, NoDriver

_SYSTEM_INTERFACE = 0x0C
_BMC_CHANNEL = 0x0F
_RESPONSE = 1
_MESSAGE_ID = 1  # each request opens the device anew, so no late reply to an earlier one can arrive
_MAX_ADDRESS_BYTES = 40
_MAX_REPLY_BYTES = 1024
_ABSENT = (errno.ENOENT, errno.ENODEV, errno.ENXIO, errno.ENOTTY, errno.EACCES, errno.EPERM)


class _Address(ctypes.Structure):
    _fields_ = (("kind", ctypes.c_int), ("channel", ctypes.c_short), ("lun", ctypes.c_ubyte))


class _Message(ctypes.Structure):
    _fields_ = (
        ("netfn", ctypes.c_ubyte),
        ("command", ctypes.c_ubyte),
        ("length", ctypes.c_ushort),
        ("data", ctypes.c_void_p),
    )


class _Request(ctypes.Structure):
    _fields_ = (
        ("address", ctypes.c_void_p),
        ("address_length", ctypes.c_uint),
        ("message_id", ctypes.c_long),
        ("message", _Message),
    )


class _Received(ctypes.Structure):
    _fields_ = (
        ("kind", ctypes.c_int),
        ("address", ctypes.c_void_p),
        ("address_length", ctypes.c_uint),
        ("message_id", ctypes.c_long),
        ("message", _Message),
    )


_SEND_COMMAND = 0x8000690D | ctypes.sizeof(_Request) << 16
_RECEIVE_MESSAGE = 0xC000690B | ctypes.sizeof(_Received) << 16


class DeviceTransport:
    def __init__(self, path: Path = Path("/dev/ipmi0"), timeout_s: float = TIMEOUT_S) -> None:
        self._path = path
        self._timeout_s = timeout_s

    def request(self, netfn: int, command: int, data: bytes) -> bytes:
        try:
            descriptor = os.open(self._path, os.O_RDWR)
            try:
                _send(descriptor, netfn, command, data)
                reply = self._await_reply(descriptor, command)
            finally:
                os.close(descriptor)
        except OSError as error:
            cause = f"cannot use {self._path}: {error.strerror}"
            if error.errno in _ABSENT:
                remedy = (
                    "If the server has a BMC, load ipmi_devintf and run npud privileged, or set --ipmitool"
                )
                raise NoDriver(f"{cause}. {remedy}") from error
            raise HalError(cause) from error
        if not reply:
            raise HalError("the BMC's reply is empty")
        if reply[0]:
            raise refusal(netfn, command, reply[0])
        return reply[1:]

    def _await_reply(self, descriptor: int, command: int) -> bytes:
        poller = select.poll()
        poller.register(descriptor, select.POLLIN)
        deadline_s = time.monotonic() + self._timeout_s
        while (left_s := deadline_s - time.monotonic()) > 0 and poller.poll(left_s * 1000):
            if (reply := _receive(descriptor, command)) is not None:
                return reply
        raise Hung(f"the BMC did not answer within {self._timeout_s:g} s")


def _send(descriptor: int, netfn: int, command: int, data: bytes) -> None:
    address, payload = _Address(_SYSTEM_INTERFACE, _BMC_CHANNEL), ctypes.create_string_buffer(data)
    message = _Message(netfn, command, len(data), ctypes.addressof(payload))
    request = _Request(ctypes.addressof(address), ctypes.sizeof(address), _MESSAGE_ID, message)
    fcntl.ioctl(descriptor, _SEND_COMMAND, request)


def _receive(descriptor: int, command: int) -> bytes | None:
    """None if the message is not our reply."""
    address, payload = map(ctypes.create_string_buffer, (_MAX_ADDRESS_BYTES, _MAX_REPLY_BYTES))
    message = _Message(0, 0, len(payload), ctypes.addressof(payload))
    received = _Received(0, ctypes.addressof(address), len(address), 0, message)
    try:
        fcntl.ioctl(descriptor, _RECEIVE_MESSAGE, received)
    except BlockingIOError:
        return None
    ours = (received.kind, received.message_id, received.message.command) == (_RESPONSE, _MESSAGE_ID, command)
    return payload.raw[: received.message.length] if ours else None

"""Listing, creating and destroying vNPUs."""

from __future__ import annotations

from ctypes import byref, c_uint

from npuhal.dcmi import structs
from npuhal.dcmi.devices import Device, optional
from npuhal.errors import Busy, HalError, Unsupported
from npuhal.model import Vnpu, VnpuUsage

_ONE, _TOTAL, _ACTIVITY = (52, 0), (52, 1), (52, 5)
_ANY_GROUP = 0xFFFFFFFF
_EVERY_VNPU = 0xFFFF  # destroying this id destroys them all
_MAX_TEMPLATE_BYTES = 31


def total_cores(device: Device) -> int:
    return round(float(device.info(_TOTAL, structs.SocTotalResource()).computing.aic))


def listed(device: Device) -> tuple[Vnpu, ...]:
    return tuple(vnpu for vnpu_id in _ids(device) if (vnpu := _find(device, vnpu_id)))


def usage(device: Device) -> tuple[VnpuUsage, ...]:
    return tuple(_usage(device, vnpu_id) for vnpu_id in _ids(device))


def create(device: Device, template: str, vnpu_id: int) -> Vnpu:
    _check_id(vnpu_id)
    name = template.encode()
    if not 0 < len(name) <= _MAX_TEMPLATE_BYTES or b"\0" in name:
        raise HalError(f"{template!r} is not the name of a vNPU template")
    request = structs.CreateVdevRes(vdev_id=vnpu_id, vfg_id=_ANY_GROUP, template_name=name)
    try:
        created = device.fill("create_vdevice", structs.CreateVdevOut(), byref(request))
    except HalError as error:
        raise type(error)(f"cannot create vNPU {vnpu_id} from the template {template}: {error}") from error
    return Vnpu(id=created.vdev_id, template=template, group=created.vfg_id)


def destroy(device: Device, vnpu_id: int) -> None:
    _check_id(vnpu_id)
    vnpu = _find(device, vnpu_id) if vnpu_id in _ids(device) else None
    if vnpu is None:
        return
    if vnpu.in_use:
        raise Busy(f"vNPU {vnpu_id} of chip {device.id} is in use by a container")
    device.call("set_destroy_vdevice", c_uint(vnpu_id))


def _check_id(vnpu_id: int) -> None:
    if not 0 <= vnpu_id < _EVERY_VNPU:
        raise HalError(
            f"{vnpu_id} is not the id of one vNPU: it must be below {_EVERY_VNPU} and not negative"
        )


def _ids(device: Device) -> list[int]:
    try:
        total = device.info(_TOTAL, structs.SocTotalResource())
    except Unsupported:  # a chip that cannot be split
        return []
    return sorted(total.vdev_id[: total.vdev_num])


def _find(device: Device, vnpu_id: int) -> Vnpu | None:
    try:
        info = device.info(_ONE, structs.VdevQuery(vdev_id=vnpu_id)).query_info
    except HalError:
        if vnpu_id in _ids(device):
            raise
        return None  # destroyed since it was listed
    return Vnpu(
        id=vnpu_id, template=structs.text(info.name), group=info.vfg_id, in_use=bool(info.is_container_used)
    )


def _usage(device: Device, vnpu_id: int) -> VnpuUsage:
    size = optional(device.info, _ONE, structs.VdevQuery(vdev_id=vnpu_id))
    cores = size.query_info.computing.aic if size else None
    activity = optional(device.info, _ACTIVITY, structs.VdevQuery(vdev_id=vnpu_id))
    if activity is None:
        return VnpuUsage(id=vnpu_id, ai_cores=cores)
    now = activity.query_info.computing
    memory_known = 0 < now.vdev_memory_total >= now.vdev_memory_free
    return VnpuUsage(
        id=vnpu_id,
        ai_cores=cores,
        ai_core_percent=now.vdev_aicore_utilization if now.vdev_aicore_utilization <= 100 else None,
        # in KB
        memory_used_mb=(now.vdev_memory_total - now.vdev_memory_free) / 1024 if memory_known else None,
        memory_total_mb=now.vdev_memory_total / 1024 if memory_known else None,
    )

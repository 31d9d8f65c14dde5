"""Makes the chip model's values out of parsed replies."""

from __future__ import annotations

import re
from collections.abc import Mapping

from npuhal.model import PhysicalId, SuperPod, Telemetry
from npuhal.smi.replies import Fields
from npuhal.smi.tables import MapRow, Topology
from npuhal.smi.text import integer, number

_HCCS_LINKS = ("HCCS", "HCCS_SW")
_OTHER_LINKS = ("X", "SIO", "PIX", "PXB", "PHB", "SYS")
_HEXADECIMAL = re.compile(r"0x[0-9a-f]{1,8}", re.IGNORECASE)
_DDR_TOTAL = ("ddrcapacity(mb)", "memorycapacity(mb)")


def hexadecimal(text: str | None) -> int | None:
    return int(text, 16) if text and _HEXADECIMAL.fullmatch(text) else None


def memory_mb_of(usages: Fields) -> int | None:
    total = _measured(usages, "hbmcapacity(mb)", *_DDR_TOTAL)
    return None if total is None else int(total)


def super_pod_of(fields: Fields) -> SuperPod | None:
    def part(key: str) -> int:
        value = integer(fields.get(key))
        return -1 if value is None or value == 0xFFFFFFFF else value

    if "superpodid" not in fields:
        return None
    return SuperPod(id=part("superpodid"), server_index=part("serverindex"), device_id=part("sdid"))


def telemetry_of(fields: Fields) -> Telemetry:
    """From the replies to `usages`, `temp`, `power` and `memory`, merged."""
    hbm_total, ddr_total = _measured(fields, "hbmcapacity(mb)"), _measured(fields, *_DDR_TOTAL)
    hbm_percent = _percent(fields, "hbmusagerate(%)") if hbm_total else None
    ddr_percent = _percent(fields, "ddrusagerate(%)", "memoryusagerate(%)")
    return Telemetry(
        temperature_c=_measured(fields, "nputemperature(c)", "temperature(c)"),
        power_w=_measured(fields, "npurealtimepower(w)", "powerdissipation(w)"),
        ai_core_percent=_percent(fields, "aicoreusagerate(%)"),
        vector_percent=_percent(fields, "aivectorusagerate(%)", "vectorcoreusagerate(%)"),
        cube_percent=_percent(fields, "aicubeusagerate(%)"),
        overall_percent=_percent(fields, "npuutilization(%)"),
        hbm_used_mb=_part(hbm_total, hbm_percent),
        hbm_total_mb=hbm_total,
        hbm_temperature_c=_measured(fields, "hbmtemperature(c)"),
        hbm_percent=hbm_percent,
        hbm_bandwidth_percent=_percent(fields, "hbmbandwidthusagerate(%)") if hbm_total else None,
        ddr_used_mb=_part(ddr_total, ddr_percent),
        ddr_total_mb=ddr_total,
    )


def peers_of(
    chip: PhysicalId, topology: Topology, chips: Mapping[PhysicalId, MapRow]
) -> tuple[PhysicalId, ...] | None:
    """None if no HCCS link is seen, and some link is unknown or missing."""
    labels = {other: other if topology.by_physical_id else row.card for other, row in chips.items()}
    if chip not in labels or (row := topology.links.get(labels[chip])) is None:
        return None
    links = {other: row.get(label, "NA") for other, label in labels.items()}
    peers = tuple(sorted(other for other, link in links.items() if link in _HCCS_LINKS))
    certain = all(link in _OTHER_LINKS for link in (*links.values(), *row.values()))
    return peers if peers or certain else None


def _measured(fields: Fields, *keys: str) -> float | None:
    """The tool prints 0 for a read that failed, and no working chip has 0 of these."""
    return next(filter(None, (number(fields.get(key)) for key in keys)), None)


def _percent(fields: Fields, *keys: str) -> float | None:
    values = (number(fields.get(key)) for key in keys)
    return next((value for value in values if value is not None and 0 <= value <= 100), None)


def _part(total: float | None, percent: float | None) -> float | None:
    return None if total is None or percent is None else float(round(total * percent / 100))

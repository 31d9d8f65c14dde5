"""The sizes of vNPU that each chip offers."""

from __future__ import annotations

from dataclasses import replace

from npuhal.layout import Family, Template
from npuhal.model import PhysicalId

_FIRST_VNPU_ID = 100
_VNPU_IDS_PER_CHIP = 16


def _template(name: str, suffix: str, cpus: int, memory_gb: int, media: bool | None = None) -> Template:
    cores = int(suffix.partition("c")[0])
    return Template(name=name, suffix=suffix, ai_cores=cores, ai_cpus=cpus, memory_gb=memory_gb, media=media)


_310P_24_GB = (
    _template("vir01", "1c", 1, 3),
    _template("vir02", "2c", 2, 6),
    _template("vir02_1c", "2c.1cpu", 1, 6),
    _template("vir04", "4c", 4, 12),
    _template("vir04_3c", "4c.3cpu", 3, 12),
    _template("vir04_3c_ndvpp", "4c.3cpu.ndvpp", 3, 12, media=False),
    _template("vir04_4c_dvpp", "4c.4cpu.dvpp", 4, 12, media=True),
)
_910_32_GB = (
    _template("vir02", "2c", 1, 2),
    _template("vir04", "4c", 1, 4),
    _template("vir08", "8c", 3, 8),
    _template("vir16", "16c", 7, 16),
)
_24_CORES = (
    _template("vir06_1c_16g", "6c.1cpu.16g", 1, 16),
    _template("vir12_3c_32g", "12c.3cpu.32g", 3, 32),
)
_20_CORES_64_GB = (
    _template("vir05_1c_16g", "5c.1cpu.16g", 1, 16),
    _template("vir10_3c_32g", "10c.3cpu.32g", 3, 32),
)
_20_CORES_32_GB = (
    _template("vir05_1c_8g", "5c.1cpu.8g", 1, 8),
    _template("vir10_3c_16g", "10c.3cpu.16g", 3, 16),
    _template("vir10_3c_16g_nm", "10c.3cpu.16g.ndvpp", 3, 16, media=False),
    _template("vir10_4c_16g_m", "10c.4cpu.16g.dvpp", 4, 16, media=True),
)
# Recognised where it exists, but DCMI cannot create it.
_FOUND_ONLY = (_template("vir03_1c_8g", "3c.1cpu.8g", 1, 8),)

_BY_NAME = {
    template.name: template
    for template in (*_910_32_GB, *_310P_24_GB, *_24_CORES, *_20_CORES_64_GB, *_20_CORES_32_GB, *_FOUND_ONLY)
}


def template_named(name: str) -> Template | None:
    """The 910 shares `vir02` and `vir04` with the 310P, whose AI CPUs and memory are given here."""
    return _BY_NAME.get(name)


def vnpu_ids(chip: PhysicalId) -> range:
    """The ids that the chip's vNPUs may take."""
    first = _FIRST_VNPU_ID + _VNPU_IDS_PER_CHIP * chip
    return range(first, first + _VNPU_IDS_PER_CHIP)


def templates_for(family: Family, cores: int, memory_gb: float) -> tuple[Template, ...]:
    """The driver reports somewhat less than the nominal memory, so the bounds lie between the sizes."""
    if family is Family.ASCEND_310P:
        return _scaled(_310P_24_GB, 2 if memory_gb > 32 else 1)
    if family is Family.ASCEND_910:
        return _scaled(_910_32_GB, 0.5 if memory_gb < 24 else 1)
    if family in (Family.A2, Family.A3) and cores >= 24:
        return _24_CORES
    if family in (Family.A2, Family.A3) and cores >= 20:
        return _20_CORES_64_GB if memory_gb > 48 else _20_CORES_32_GB
    return ()


def _scaled(templates: tuple[Template, ...], factor: float) -> tuple[Template, ...]:
    return tuple(replace(template, memory_gb=int(template.memory_gb * factor)) for template in templates)

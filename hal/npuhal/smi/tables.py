"""Reads npu-smi's smaller tables: the id map, the topology, vNPUs and their templates."""

from __future__ import annotations

import re
from dataclasses import dataclass

from npuhal.model import CardId, DeviceId, LogicId, PhysicalId, Vnpu
from npuhal.smi.replies import key_of
from npuhal.smi.text import Unreadable, cells, clean_lines, integer, quoted

_MAP_HEADING = re.compile(r"[a-z][a-z -]{0,30}?\b(?:id|name)\b", re.IGNORECASE)
_TOPOLOGY_LABEL = re.compile(r"(?:npu|phy-?id)([0-9]{1,9})", re.IGNORECASE)
_VNPU_COUNT = re.compile(r"total\s+number\s+of\s+vnpu\s*:\s*([0-9]{1,9})", re.IGNORECASE)
_FREE_CORES = re.compile(r"\|\s*[0-9]{1,9}/([0-9]{1,9})\s")
_TEMPLATE = re.compile(r"\|\s*(vir\w+)")


@dataclass(frozen=True, kw_only=True)
class MapRow:
    card: CardId
    chip: DeviceId
    logic_id: LogicId | None  # the 950 has none
    physical_id: PhysicalId | None  # only A3 and 950 print it
    name: str

    @property
    def address(self) -> tuple[str, ...]:
        """The arguments that name the chip. The 950, which has no logic ids, rejects `-c`."""
        return ("-i", str(self.card), *(() if self.logic_id is None else ("-c", str(self.chip))))


@dataclass(frozen=True)
class VnpuTable:
    ai_cores: int | None  # of the whole chip
    vnpus: tuple[Vnpu, ...]


@dataclass(frozen=True)
class Topology:
    links: dict[int, dict[int, str]]  # in upper case: X, HCCS, HCCS_SW, SIO, SYS, NA
    by_physical_id: bool  # else its numbers are cards


def parse_map(text: str) -> tuple[MapRow, ...]:
    """The chips in the reply to `info -m`, without the boards' controllers."""
    headings: list[str] = []
    rows = []
    for line in clean_lines(text):
        if "no npu card" in line.lower():
            return ()
        found = [key_of(heading) for heading in _MAP_HEADING.findall(line)]
        if {"npuid", "chipname"} <= set(found):
            headings = found
        elif headings and line and integer(line.split()[0]) is not None:
            values = dict(zip(headings, line.split(maxsplit=len(headings) - 1), strict=False))
            if "-" not in values.values() and values.get("chipname", "").lower() != "mcu":
                rows.append(_map_row(headings, values, line))
    if not headings:
        raise Unreadable(f"the reply holds no table of chips: {quoted(text)}")
    if len({(row.card, row.chip) for row in rows}) < len(rows):
        raise Unreadable("the table of chips lists a chip twice")
    return tuple(rows)


def _map_row(headings: list[str], values: dict[str, str], line: str) -> MapRow:
    ids = {}
    for heading in ("npuid", "chipid", "chiplogicid", "chipphyid", "chipphysicalid"):
        if heading in headings:
            if (value := integer(values.get(heading))) is None:
                raise Unreadable(f"a row in the table of chips is damaged: {quoted(line)}")
            ids[heading] = value
    logic_id, physical_id = ids.get("chiplogicid", -1), ids.get("chipphyid", ids.get("chipphysicalid", -1))
    return MapRow(
        card=CardId(ids["npuid"]),
        chip=DeviceId(ids.get("chipid", 0)),
        logic_id=LogicId(logic_id) if logic_id >= 0 else None,
        physical_id=PhysicalId(physical_id) if physical_id >= 0 else None,
        name=values.get("chipname", ""),
    )


def parse_topology(text: str) -> Topology:
    """The matrix of `info -t topo`."""
    by_physical_id = False
    columns: list[int] = []
    matrix = {}
    for line in clean_lines(text):
        words = line.split()
        labels = [int(match[1]) for word in words if (match := _TOPOLOGY_LABEL.fullmatch(word))]
        if not words or not _TOPOLOGY_LABEL.fullmatch(words[0]):
            continue
        if not columns:
            columns, by_physical_id = labels, words[0].lower().startswith("phy")
            continue
        links = [word.upper().replace("XLINK", "HCCS") for word in words[1:]]
        row = dict(zip(columns, links, strict=False))
        if len(row) < len(columns) or row.get(labels[0]) != "X":
            raise Unreadable(f"a row of the topology is damaged: {quoted(line)}")
        matrix[labels[0]] = row
    if not matrix or matrix.keys() != set(columns):
        raise Unreadable(f"the reply holds no whole topology: {quoted(text)}")
    return Topology(matrix, by_physical_id)


def parse_vnpus(text: str) -> VnpuTable:
    """The reply to `info -t info-vnpu`. Its rows must add up to its stated count."""
    count = ai_cores = None
    headings: list[str] = []
    vnpus = []
    for line in clean_lines(text):
        row = cells(line)
        values = dict(zip(headings, row, strict=False))
        if match := _VNPU_COUNT.search(line):
            count = int(match[1])
        elif match := _FREE_CORES.search(line):
            ai_cores = int(match[1]) or None
        elif "vnpuid" in map(key_of, row):
            headings = [key_of(cell) for cell in row]
        elif (vnpu_id := integer(values.get("vnpuid"))) is not None and values.get("templatename"):
            group = integer(values.get("vgroupid")) or 0
            in_use = values.get("status") != "0"
            vnpus.append(Vnpu(id=vnpu_id, template=values["templatename"], group=group, in_use=in_use))
    if count != len(vnpus):
        raise Unreadable(f"the reply holds no whole table of vNPUs: {quoted(text)}")
    return VnpuTable(ai_cores, tuple(vnpus))


def parse_templates(text: str) -> tuple[str, ...]:
    """The names in the reply to `info -t template-info`."""
    return tuple(match[1] for line in clean_lines(text) if (match := _TEMPLATE.search(line)))

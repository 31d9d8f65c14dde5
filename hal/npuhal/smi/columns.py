"""Gives the values in a row of `npu-smi info` their meaning, from the words of the header above them."""

from __future__ import annotations

import re
from collections.abc import Sequence

Header = list[list[str]]  # for each cell, the fields that it holds

# The first match names a heading. Headings are compared in lower case, letters only.
_MEANINGS = [
    (field, re.compile(pattern))
    for field, pattern in [
        ("container_pid", r".*container.*"),
        ("pid", r"processid|pid"),
        ("process_detail", r"process.+"),
        ("health", r"health.*"),
        ("bus", r"(pcie?)?bus.*"),
        ("power", r".*power.*"),
        ("temperature", r"(npu|chip)?temp.*"),
        ("hugepages", r"huge.*"),
        ("other", r".*(temp|freq|bandwidth|clock).*"),
        ("hbm", r"hbm.*"),
        ("ddr", r"(mem|ddr).*"),
        ("load", r"aicore.*|(npu)?util.*"),
        ("card", r"(npu|card)(id)?"),
        ("chip", r"chip(id)?"),
        ("logic_id", r"(device|logic)(id)?"),
        ("physical_id", r"phy(sical)?(id)?"),
        ("name", r"name"),
    ]
]
_USAGE_FIELDS = ("hugepages", "ddr", "hbm")
_HEADING_BREAK = re.compile(r"(?<=\))|\s{2,}|\t")
_ID_WORD = re.compile(r"\S+(?: id\b)?", re.IGNORECASE)
_VALUE = re.compile(r"N/A|[^\s/]+(?: ?/ ?[^\s/]+)?", re.IGNORECASE)


def read_header(row: Sequence[str]) -> Header:
    return [[_meaning(heading) for heading in _headings(cell)] for cell in row]


def fields_of(header: Header) -> set[str]:
    return {field for cell in header for field in cell}


def read_row(header: Header, row: Sequence[str]) -> dict[str, str]:
    """The row's values by field. Empty if it does not have the header's cells."""
    values: dict[str, str] = {}
    if len(header) == len(row):
        for fields, cell in zip(header, row, strict=True):
            values |= _read_cell(fields, " ".join(cell.split()))
    return values


def _headings(cell: str) -> list[str]:
    headings: list[str] = []
    for piece in filter(None, map(str.strip, _HEADING_BREAK.split(cell))):
        # Pasting can squeeze the gap in "NPU    Name" to one space.
        whole = "(" in piece or piece.lower().startswith(("process", "health", "bus"))
        headings += [piece] if whole else _ID_WORD.findall(piece)
    return headings


def _meaning(heading: str) -> str:
    letters = re.sub(r"[^a-z]", "", heading.lower())
    return next((field for field, pattern in _MEANINGS if pattern.fullmatch(letters)), "other")


def _read_cell(fields: list[str], cell: str) -> dict[str, str]:
    if len(fields) == 1:
        return {fields[0]: cell}
    words = _VALUE.findall(cell)
    if len(words) == len(fields):
        return dict(zip(fields, words, strict=True))
    if fields[-1:] == ["name"]:  # a name can be empty, or hold a space
        ids = len(fields) - 1
        return dict(zip(fields[:ids], words, strict=False)) | {"name": " ".join(words[ids:])}
    # A value is blank or has no heading, so go by shape: used/total pairs apart from single numbers.
    pairs = [word for word in words if "/" in word and word.upper() != "N/A"]
    singles = [word for word in words if word not in pairs]
    pair_fields = [field for field in fields if field in _USAGE_FIELDS]
    single_fields = [field for field in fields if field not in _USAGE_FIELDS]
    values = dict(zip(reversed(pair_fields), reversed(pairs), strict=False))
    if len(singles) == len(single_fields) or single_fields[:1] in (["card"], ["chip"]):
        values |= zip(single_fields, singles, strict=False)
    elif single_fields == ["power", "temperature"] and len(singles) == 1:
        values["power" if "." in singles[0] else "temperature"] = singles[0]
    return values

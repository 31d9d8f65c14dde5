"""Reads the vendor's faultCode.json and faultCustomization.json, with the vendor's limits.

The vendor skips a bad code or rule. Here it refuses the file, as nobody would notice the gap.
"""

from __future__ import annotations

from npud.core.policy import DurationRule, FrequencyRule, Level
from npud.policy.changes import NETWORK_CODES, Change
from npud.policy.own import LEVELS, PASSING_LEVELS, codes_in
from npud.userfiles import Value

_CHIP_LISTS = {f"{name}Codes": level for name, level in PASSING_LEVELS.items()}
_NETWORK_LISTS = {f"{name}NetworkCodes": level for name, level in PASSING_LEVELS.items() if not level.resets}
CODE_KEYS = (*_CHIP_LISTS, *_NETWORK_LISTS)
CUSTOMIZATION_KEYS = ("GraceTolerance", "FaultFrequency", "FaultDuration")


def read_fault_codes(root: Value) -> Change:
    levels: dict[int, Level] = {}
    network: dict[int, Level] = {}
    for key, listed in root.fields(*CODE_KEYS).items():
        level = _CHIP_LISTS.get(key) or _NETWORK_LISTS[key]
        for _, code in codes_in(listed):
            if key in _NETWORK_LISTS or code in NETWORK_CODES:
                _keep_worse(network, code, Level.HARMLESS if level.resets else level)
            else:
                _keep_worse(levels, code, level)
    unlisted = dict.fromkeys(NETWORK_CODES, Level.PRE_SEPARATE)
    return Change(levels=levels, network_levels=unlisted | network, replaces_levels=True)


def read_customization(root: Value) -> Change:
    fields = root.fields(*CUSTOMIZATION_KEYS)
    frequency: dict[int, FrequencyRule] = {}
    duration: dict[int, DurationRule] = {}
    for item in fields["FaultFrequency"].items() if "FaultFrequency" in fields else ():
        frequency = _frequency(item) | frequency  # a code's first rule wins
    for item in fields["FaultDuration"].items() if "FaultDuration" in fields else ():
        duration = _duration(item) | duration
    heal_s = _heal_s(fields["GraceTolerance"]) if "GraceTolerance" in fields else None
    return Change(frequency=frequency, duration=duration, heal_s=heal_s, replaces_rules=True)


def _keep_worse(levels: dict[int, Level], code: int, level: Level) -> None:
    if code not in levels or level.rank > levels[code].rank:
        levels[code] = level


def _frequency(item: Value) -> dict[int, FrequencyRule]:
    fields = item.fields("ReleaseTimeWindow", required=("EventId", "TimeWindow", "Times", "FaultHandling"))
    level, release = fields["FaultHandling"].choice(LEVELS), fields.get("ReleaseTimeWindow")
    if release is None and level not in (Level.MANUALLY_SEPARATE, Level.HARMLESS):
        item.complain(f"needs ReleaseTimeWindow, since only {Level.MANUALLY_SEPARATE} waits for a person")
    rule = FrequencyRule(
        times=fields["Times"].integer(1, 100),
        window_s=fields["TimeWindow"].integer(60, 864_000),
        level=level,
        release_s=release.integer(60, 2**32) if release else None,
    )
    return {code: rule for _, code in codes_in(fields["EventId"])}


def _duration(item: Value) -> dict[int, DurationRule]:
    fields = item.fields(required=("EventId", "FaultTimeout", "RecoverTimeout", "FaultHandling"))
    rule = DurationRule(
        after_s=fields["FaultTimeout"].integer(0, 600),
        release_s=fields["RecoverTimeout"].integer(0, 86_400),
        level=fields["FaultHandling"].choice(PASSING_LEVELS),
    )
    return {code: rule for _, code in codes_in(fields["EventId"])}


def _heal_s(section: Value) -> float | None:
    # The other two time the vendor's online reset, which it has withdrawn.
    fields = section.fields("WaitFaultSelfHealingTime", "WaitProcessReadCMTime", "WaitDeviceResetTime")
    heal = fields.get("WaitFaultSelfHealingTime")
    return heal.integer(1, 30) if heal else None

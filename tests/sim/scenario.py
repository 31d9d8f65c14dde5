"""The machine and the flags of one history."""

from dataclasses import dataclass, replace

from npud.core.settings import Evict, HotReset, Offering, Settings
from npuhal.fake.machines import MACHINES, Machine

HARMLESS, RESTART, HEALABLE, SEPARATE, FLAPPING = 0x4C1F8608, 0x40F84E00, 0x80BB8003, 0x4C4BA00C, 0x80A18008
RESETTABLE = frozenset({RESTART, HEALABLE, FLAPPING})
WITHDRAWING = RESETTABLE | {SEPARATE}


def cut(name, count):
    """A race needs two or three chips, and each further one only costs time."""
    machine = MACHINES[name]
    kept = {chip.id for chip in machine.chips[:count]}
    chips = tuple(
        replace(chip, hccs_peers=chip.hccs_peers and tuple(p for p in chip.hccs_peers if p in kept))
        for chip in machine.chips[:count]
    )
    groups = (tuple(chip for chip in group if chip in kept) for group in machine.reset_groups)
    return replace(machine, chips=chips, reset_groups=tuple(filter(None, groups)))


WHOLE = {
    cut("800i-a2", 2): 30,
    cut("800i-a2", 3): 12,
    cut("800i-a2-no-hccs", 2): 8,
    cut("300i-duo", 4): 4,
    MACHINES["800i-a2"]: 1,
    MACHINES["800-9000"]: 1,
    MACHINES["300i-3000"]: 0.3,
    MACHINES["800i-a3"]: 0.2,
}
SLICED = {cut("300i-pro", 2): 3, cut("300i-duo", 2): 2}
CUT_UP = {cut("300i-pro", 1): 1, cut("300i-pro", 2): 1}
MODES = {
    "whole chips": (Offering(), WHOLE, 45),
    "Volcano": (Offering(tokens=True), WHOLE, 20),
    "time slices": (Offering(shares_per_chip=2), SLICED, 10),
    "static vNPUs": (Offering(), SLICED, 3),
    "dynamic vNPUs": (Offering(dynamic_vnpus=True), CUT_UP, 16),
    "dynamic vNPUs under Volcano": (Offering(dynamic_vnpus=True, tokens=True), CUT_UP, 6),
}


@dataclass(frozen=True)
class Scenario:
    mode: str
    machine: Machine
    settings: Settings

    @property
    def resets(self):
        trains = self.machine.name == "800-9000"
        return self.settings.hot_reset is HotReset.ALL or (self.settings.hot_reset == 0 and not trains)

    @property
    def patient(self):
        """No timeout ends a drain, so a reset must get its turn however busy the node is."""
        return self.settings.drain_timeout_s == 0

    def __str__(self):
        return f"{len(self.machine.chips)} chips of an {self.machine.title}, {self.mode}, {self.settings}"


def weighted(chance, weights):
    return chance.choices(list(weights), list(weights.values()))[0]


def draw_scenario(chance):
    mode = weighted(chance, {name: weight for name, (_, _, weight) in MODES.items()})
    offering, machines, _ = MODES[mode]
    patient = chance.random() < 0.5
    settings = Settings(
        hot_reset=weighted(chance, {HotReset.ALL: 12, HotReset.INFERENCE: 7, HotReset.OFF: 1}),
        offering=offering,
        reset_attempts=chance.choice([1, 2, 3, 3]),
        reset_backoff_s=chance.choice([0.1, 0.5]),
        boot_timeout_s=5,
        drain_timeout_s=0 if patient else chance.choice([1, 3, 1800]),
        gate_timeout_s=600 if patient else chance.choice([1, 4, 600]),
        evict=weighted(chance, {Evict.NONE: 6, Evict.FAULTY: 1, Evict.BLOCKERS: 1}),
        saves_logs=chance.random() < 0.2,
    )
    return Scenario(mode, weighted(chance, machines), settings)

"""The chips as they really are. They outlive every daemon, and so do reset workers and hung calls."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field

from npuhal.errors import Busy, HalError
from npuhal.fake.vnpus import check_room
from npuhal.model import Assertion, FaultCode, FaultEvent, Health, Severity, Vnpu
from tests.sim.scenario import FLAPPING, HARMLESS


@dataclass
class RealChip:
    faults: dict = field(default_factory=dict)  # code: whether a reset cures it
    processes: dict = field(default_factory=dict)  # pid: since when
    vnpus: dict = field(default_factory=dict)  # id: template
    static: set = field(default_factory=set)  # the vNPUs that an administrator made
    openers: list = field(default_factory=list)  # a vNPU's id, once for each container that has it open
    shared: bool = False
    trouble: str = ""  # hangs, fails or dropped
    failed_calls: int = 0  # since the last health query that was answered
    locked: bool = False
    down: bool = False  # off the bus, or booting
    booted_at: float = 0


class Chips:
    def __init__(self, world, machine, judge):
        self.machine = machine
        self.all = {chip.id: RealChip() for chip in machine.chips}
        self.groups = sorted({tuple(machine.group_of(chip)) for chip in self.all})
        self.subscriber = None
        self.flapped = Counter()  # by chip: how often it showed the code that has a frequency rule
        self.next_resets = []  # how each goes wrong: refused, fails or hangs
        self.hung_creations = []  # how late each of the next takes effect
        self._world = world
        self._judge = judge

    def __getitem__(self, chip):
        return self.all[chip]

    def raise_fault(self, chip, code, *, curable=True, announced=True):
        self.all[chip].faults[code] = curable
        self._judge.on_fault(chip, code)
        self._count(chip, code)
        self._world.note("fault", chip, f"{code:X}", "curable" if curable else "incurable")
        if announced:
            self.announce(chip, code, Assertion.RAISED)

    def end_fault(self, chip, code, *, announced=True):
        del self.all[chip].faults[code]
        self._world.note("fault ends", chip, f"{code:X}")
        if announced:
            self.announce(chip, code, Assertion.RECOVERED)

    def one_off_event(self, chip, code):
        self._count(chip, code)
        self._world.note("one-off event", chip, f"{code:X}")
        self.announce(chip, code, Assertion.ONE_OFF)

    def _count(self, chip, code):
        self.flapped[chip] += code == FLAPPING

    def announce(self, chip, code, assertion):
        if self.subscriber and self.machine.has_events:
            self.subscriber(FaultEvent(chip=chip, code=code, assertion=assertion, severity=_severity([code])))

    def health(self, chip):
        codes = self.all[chip].faults
        return Health(_severity(codes), tuple(FaultCode(code) for code in codes))

    def vnpus(self, chip):
        real = self.all[chip]
        return tuple(
            Vnpu(id=number, template=template, in_use=number in real.openers)
            for number, template in sorted(real.vnpus.items())
        )

    def create_vnpu(self, chip, template, number):
        facts = next(each for each in self.machine.chips if each.id == chip)
        check_room(facts, self.vnpus(chip), template, number)
        self.all[chip].vnpus[number] = template
        self._world.note("vNPU created", chip, number, template)

    def destroy_vnpu(self, chip, number):
        self._judge.on_destroy(chip, number)
        self.all[chip].vnpus.pop(number, None)
        self._world.note("vNPU destroyed", chip, number)

    def taken_down_by(self, plan):
        return sorted({chip for call in plan.calls for chip in self.machine.group_of(call)})

    async def reset_worker(self, plan, daemon):
        """Returns its error. Like the real one it looks once more, and gives up if its daemon has died."""
        try:
            await self._world.lag()
            mishap = self.next_resets.pop() if self.next_resets else ""
            busy = any(self.all[chip].processes or self.all[chip].trouble for chip in plan.chips)
            if busy or mishap == "refused" or not daemon.alive:
                self._world.note("reset refused", plan.chips)
                return Busy("a chip is in use")
            return await self._reset(self.taken_down_by(plan), mishap)
        finally:
            for chip in plan.chips:
                self.all[chip].locked = False

    async def _reset(self, group, mishap):
        world = self._world
        self._judge.on_reset(group)
        if mishap == "fails":
            world.note("reset fails", group)
            return HalError("the reset failed")
        if mishap == "hangs":
            # Longer than the boot timeout, and the chips go down only at the end.
            await world.wait(4, 7)
        for chip in group:
            real = self.all[chip]
            real.down, real.shared, real.vnpus = True, False, {}
            real.faults = {code: curable for code, curable in real.faults.items() if not curable}
        world.note("reset", group)
        await world.wait(0.05, 0.4)
        world.spawn(self._boot(group))
        return None

    async def _boot(self, group):
        for chip in group:
            await asyncio.sleep(self._world.chance.uniform(0.05, 0.8) / len(group))
            self.all[chip].down, self.all[chip].booted_at = False, self._world.now
        self._world.note("booted", group)


def _severity(codes):
    return Severity.MAJOR if set(codes) - {HARMLESS} else Severity.MINOR if codes else Severity.OK

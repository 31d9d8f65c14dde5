"""All that goes wrong, at random times and at the daemon's most delicate steps."""

import contextlib

from npud.core.orders import Cordon, Pause, Refused, Reset, Resume, Uncordon
from tests.sim.scenario import FLAPPING, HARMLESS, HEALABLE, RESTART, SEPARATE, weighted

STEPS = (
    "withdrawn", "holders read", "processes read", "recording an attempt", "saved", "reset asked", "reset",
    "booted", "admission begins", "allocated", "at the gate", "container ends", "pod gone", "registered",
    "kubelet starts", "vNPU created", "vNPU destroyed", "releasing the driver",
)  # fmt: skip
CODES = {RESTART: 12, HEALABLE: 2, FLAPPING: 2, HARMLESS: 2, SEPARATE: 1}


class Chaos:
    def __init__(self, site):
        self._site, self._world, self._chance = site, site.world, site.world.chance
        usual = {
            self.new_pod: 10,
            self.delete_pod: 8,
            self.crash_containers: 6,
            self.force_delete_pod: 2,
            self.fault: 5,
            self.end_fault: 1,
            self.one_off_event: 0.5,
            self.host_process: 2,
            self.sicken_chip: 1.5,
            self.spoil_next_reset: 2,
            self.kill_daemon: 4,
            self.restart_kubelet: 3,
            self.break_pod_resources: 1,
            self.fill_disk: 1.5,
            self.lose_journal: 0.7,
            self.give_order: 2,
            self.pause_briefly: 1,
            self.scrape: 1,
        }
        # Each history leaves some kinds out, so that the others meet more often.
        self._actions = {action: weight for action, weight in usual.items() if self._world.roll(0.6)} or usual

    async def run(self):
        for _ in range(self._chance.randint(0, 3)):
            self.new_pod()
        await self._world.wait(0, 1)
        for step in self._chance.choices(STEPS, k=self._chance.randint(0, 4)):
            self._world.tripwires[step].append(weighted(self._chance, self._actions))
        self.fault()
        for _ in range(self._chance.randint(2, 10)):
            await self._world.wait(0, 0.6)
            weighted(self._chance, self._actions)()

    def new_pod(self, run_s=None):
        roll, scenario = self._world.roll, self._site.scenario
        sizes = [1, 2, 4, 4, 8] if scenario.settings.offering.dynamic_vnpus else [1, 1, 2]
        restarts = run_s is None and roll(0.5)
        self._site.kubelet.submit(
            size=1 if scenario.mode == "static vNPUs" else self._chance.choice(sizes),
            hidden=not restarts and roll(0.3),
            has_init=roll(0.15),
            restarts=restarts,
            opens_chips=roll(0.6),
            run_s=run_s or (None if restarts or roll(0.3) else self._chance.uniform(0.1, 3)),
        )

    def delete_pod(self):
        if pod := self._some_pod():
            self._site.kubelet.delete(pod)

    def force_delete_pod(self):
        if pod := self._some_pod():
            self._site.kubelet.force_delete(pod)

    def crash_containers(self):
        for pod in self._site.kubelet.pods:
            if self._world.roll(0.7):
                pod.crash()

    def fault(self):
        roll = self._world.roll
        code = weighted(self._chance, CODES)
        self._site.chips.raise_fault(self._some_chip(), code, curable=roll(0.85), announced=roll(0.9))

    def end_fault(self):
        chips = self._site.chips
        if faults := [(chip, code) for chip, real in chips.all.items() for code in real.faults]:
            chips.end_fault(*self._chance.choice(faults), announced=self._world.roll(0.8))

    def one_off_event(self):
        self._site.chips.one_off_event(self._some_chip(), weighted(self._chance, CODES))

    def host_process(self):
        chip, pid = self._some_chip(), self._chance.getrandbits(20)
        real = self._site.chips[chip]
        if not real.down and not real.locked:
            real.processes[pid] = self._world.now
            self._world.note("host process", chip, pid)
            self._later(4, real.processes.pop, pid)

    def sicken_chip(self):
        chip = self._some_chip()
        real = self._site.chips[chip]
        real.trouble = self._chance.choice(["hangs", "fails", "dropped"])
        self._world.note("driver trouble", chip, real.trouble)
        if self._world.roll(0.8):
            self._later(3, setattr, real, "trouble", "")

    def spoil_next_reset(self):
        mishap = self._chance.choice(["refused", "fails", "hangs"])
        self._site.chips.next_resets += [mishap] * self._chance.choice([1, 1, 3])

    def kill_daemon(self):
        self._site.judge.forgetful |= self._site.disk.behind
        self._site.kill_daemon()

    def restart_kubelet(self):
        kubelet, blind = self._site.kubelet, self._world.roll(0.4)
        self._world.spawn(kubelet.restart(blind=blind))
        self._world.loop.call_later(self._chance.uniform(1, 5), setattr, kubelet, "blind", False)

    def break_pod_resources(self):
        self._site.kubelet.failing = True
        self._world.note("pod-resources fails")
        self._later(3, setattr, self._site.kubelet, "failing", False)

    def fill_disk(self):
        self._site.disk.full = True
        self._world.note("disk full")
        self._later(3, setattr, self._site.disk, "full", False)

    def lose_journal(self):
        self._site.disk.damaged = True
        self._site.kill_daemon()

    def give_order(self):
        chip = self._some_chip()
        order = self._chance.choice(
            [Cordon(chip), Uncordon(chip), Reset(chip), Reset(chip), Pause(), Resume()]
        )
        self._world.spawn(give(self._site, order))

    def pause_briefly(self):
        self._world.spawn(give(self._site, Pause()))
        self._later(1, lambda: self._world.spawn(give(self._site, Resume())))

    def scrape(self):
        daemon = self._site.daemon
        if daemon.alive:
            daemon.spawn(daemon.node.sample(self._some_chip()))

    def _some_pod(self):
        kubelet = self._site.kubelet
        return (
            self._chance.choice(kubelet.pods) if kubelet.pods and kubelet.up and not kubelet.blind else None
        )

    def _some_chip(self):
        return self._chance.choice(list(self._site.chips.all))

    def _later(self, longest_s, function, *arguments):
        self._world.loop.call_later(self._chance.uniform(0.1, longest_s), function, *arguments)


async def give(site, order):
    """An order binds npud once it has answered without a warning, and no later one has undone it."""
    judge, daemon = site.judge, site.daemon
    site.world.note("order", order)
    number = site.world.counts["order"]
    match order:
        case Uncordon(chip):
            judge.cordoned.discard(chip)
        case Resume():
            judge.on_resume()
        case Reset(chip):
            judge.requested[chip] += 1
    with contextlib.suppress(Refused, ConnectionError):
        answer = await daemon.call(daemon.node.order, order)
        if "may not outlive" not in answer and number == site.world.counts["order"]:
            judge.paused |= isinstance(order, Pause)
            judge.cordoned |= {order.chip} if isinstance(order, Cordon) else set()

"""One life of npud: its real core, loop and admission, with models where its adapters would be."""

import asyncio
from dataclasses import replace

from npud.core import step
from npud.core.memory import Binding, Memory
from npud.core.observations import Adopted, Registration
from npud.node.admission import Admission
from npud.node.clock import Clock
from npud.node.loop import Node
from npud.node.ports import Claim, PortError
from npud.node.runner import Edges
from npud.policy import default_policy
from tests.sim.driver import Driver

EPOCH_S = 1e6
POLICY = replace(default_policy(), heal_s=1)
TEMPLATES = {1: "vir01", 2: "vir02_1c", 4: "vir04_3c"}


class Disk:
    def __init__(self):
        self.memory = Memory()
        self.full = False
        self.damaged = False
        self.behind = False  # the last save failed


class Daemon:
    def __init__(self, site):
        self.alive = True
        self.sentences = set()
        self._site, self._world = site, site.world
        self._tasks = []
        self._stream_lost = asyncio.Event()
        self._registered = []
        stepped_s = site.world.chance.uniform(-10, 10) if site.world.roll(0.1) else 0
        clock, disk = Clock(site.world.loop.time, EPOCH_S + stepped_s + site.world.now), site.disk
        amnesia = "The journal cannot be read." if disk.damaged else ""
        if disk.damaged:
            disk.memory, disk.damaged = Memory(pauses=disk.memory.pauses), False
        self.has_past = bool(amnesia or disk.memory.inventory)
        site.judge.on_daemon_start(amnesia=bool(amnesia))
        self.node = Node(
            step.start(site.scenario.settings, POLICY, disk.memory, clock.now(), amnesia=amnesia), clock
        )
        self.node.listen(self._hear)
        self.admission = Admission(self.node, self)
        self.driver = Driver(site.world, site.chips, site.judge, self)
        edges = Edges(driver=self.driver, kubelet=site.kubelet, store=self, evictor=self, log_saver=self)
        for part in (self.node.run(edges), self._stay_registered(), self._publish()):
            self.spawn(part)
        site.world.note("daemon starts", amnesia)

    def check(self):
        """A killed process does nothing more, even what its loop had already planned."""
        if not self.alive:
            raise asyncio.CancelledError

    def kill(self):
        self.alive = False
        self._site.chips.subscriber = None
        if self._site.kubelet.plugin is self:
            self._site.kubelet.disconnect()
        for task in self._tasks:
            task.cancel()
        self._world.note("daemon killed")

    async def call(self, method, *arguments):
        """As over a socket: the caller outlives us, and a caller that leaves ends the call."""
        if not self.alive:
            raise ConnectionError("the plugin is gone")

        async def answer():
            try:
                return await method(*arguments), None
            except Exception as error:
                return None, error

        task = self.spawn(answer())
        try:
            await asyncio.wait([task])
        finally:
            task.cancel()
        if task.cancelled() or not self.alive:
            raise ConnectionError("the plugin is gone")
        result, error = task.result()
        if error:
            raise error
        return result

    def lose_stream(self):
        self._stream_lost.set()

    # The ports that are no model of their own.

    async def save(self, memory):
        self.check()
        if any(episode.phase == "recording" for episode in memory.episodes):
            self._world.note("recording an attempt")
        await self._world.lag(step="save")
        self.check()
        self._site.disk.behind = self._site.disk.full
        if self._site.disk.full:
            raise PortError("no space left on device")
        self._site.disk.memory = memory
        self._world.note("saved")
        await self._world.lag()

    async def evict(self, pod):
        self.check()
        await self._world.lag()
        kubelet = self._site.kubelet
        if kubelet.blind or self._world.roll(self._world.slowness / 2):
            raise PortError("a disruption budget forbids it")
        for victim in [each for each in kubelet.pods if pod.name == each.name or pod.uid == each.uid]:
            self._site.judge.on_evicted(victim)
            self._world.note("evicted", victim.name)
            kubelet.delete(victim)

    async def save_logs(self, chips, faulty):
        await self._world.wait(0, 0.5)

    async def claim(self, resource, units, bound):
        """Volcano names chips that no pod has. Its news of their health can be any age."""
        offering, kubelet = self._site.scenario.settings.offering, self._site.kubelet
        if not offering.tokens:
            return Claim()
        await self._world.lag()
        if kubelet.admitting and (chips := kubelet.admitting.chips):
            return Claim(chips=chips, reuse=True)
        if offering.dynamic_vnpus:
            chip = self._world.chance.choice(list(self._site.chips.all))
            return Claim(chips=(chip,), template=TEMPLATES.get(len(units), ""))
        free = [chip for chip in self._site.chips.all if all(chip not in pod.chips for pod in kubelet.pods)]
        if len(free) < len(units):
            raise PortError("no pod is waiting for these devices")
        return Claim(chips=tuple(self._world.chance.sample(free, len(units))))

    # The adapters' tasks.

    async def _stay_registered(self):
        node, kubelet = self.node, self._site.kubelet
        await node.until(lambda state: state.ready, None)
        while True:
            await self._world.lag(1)
            if not kubelet.up:
                await asyncio.sleep(0.2)
                continue
            self._stream_lost.clear()
            self._registered = sorted(node.snapshot.offers)
            for resource in self._registered:
                node.submit(Registration(resource, connected=True))
            kubelet.connect(self)
            if kubelet.plugin is self:
                kubelet.receive(_listing(node.snapshot))
            await self._stream_lost.wait()
            await self._world.lag(0.05)
            for resource in self._registered:
                node.submit(Registration(resource, connected=False))

    async def _publish(self):
        listed, adopting = None, None
        async for snapshot in self.node.snapshots():
            self.check()
            self._site.judge.on_snapshot(snapshot)
            if not snapshot.ready:
                continue
            listing, connected = _listing(snapshot), self._site.kubelet.plugin is self
            if listing != listed and connected:
                self._site.kubelet.receive(listing)
            listed = listing
            for resource in sorted(snapshot.offers.keys() - set(self._registered)) if connected else ():
                self._registered.append(resource)
                self.node.submit(Registration(resource, connected=True))
            unmapped = any(tenant.chips is None for tenant in snapshot.tenants or ())
            if unmapped and (adopting is None or adopting.done()):
                adopting = self.spawn(self._adopt())

    async def _adopt(self):
        """Under Volcano, a pod's annotations tell what the journal has lost."""
        await self._world.lag(step="adopt")
        await self._world.wait(0.5, 3)
        for pod in self._site.kubelet.pods if self._site.scenario.settings.offering.tokens else ():
            chips = tuple(chip for chip in pod.chips for _ in range(len(pod.ids) // len(pod.chips)))
            vnpu = {"vnpu_id": pod.vnpu.id, "template": pod.vnpu.template} if pod.vnpu else {}
            self.node.submit(Adopted(Binding(units=tuple(sorted(pod.ids)), chips=chips, **vnpu)))

    def _hear(self, notice):
        if self.alive:
            self.sentences.add(notice.sentence)
            self._world.note("npud says", notice.sentence)

    def spawn(self, coroutine):
        self._tasks.append(task := self._world.spawn(coroutine))
        return task


def _listing(snapshot):
    return [(o.unit.id, resource, o.healthy) for resource, offers in snapshot.offers.items() for o in offers]

"""One server: its chips, kubelet, disk and judge, and the daemon of the moment."""

from tests.sim.chips import Chips
from tests.sim.daemon import Daemon, Disk
from tests.sim.judge import Judge
from tests.sim.kubelet import Kubelet


class Site:
    def __init__(self, world, scenario):
        self.world, self.scenario = world, scenario
        self.judge = Judge(self)
        self.disk = Disk()
        self.chips = Chips(world, scenario.machine, self.judge)
        self.kubelet = Kubelet(world, scenario, self.chips, self.judge)
        if scenario.mode == "static vNPUs":
            first = self.chips[scenario.machine.chips[0].id]
            first.vnpus, first.static = {100: "vir02", 101: "vir04"}, {100, 101}
        self.daemon = None
        self._restart = None

    def start_daemon(self):
        self.daemon = Daemon(self)

    def kill_daemon(self):
        if self.daemon.alive:
            self.daemon.kill()
            self._restart = self.world.loop.call_later(self.world.chance.uniform(0, 1), self.start_daemon)

    def close(self):
        self.world.tripwires.clear()
        if self.daemon.alive:
            self.daemon.kill()
        if self._restart:
            self._restart.cancel()

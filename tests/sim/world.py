"""Virtual time, chance and the trace: all that makes one history repeatable."""

import asyncio
import random
from collections import Counter, defaultdict


class Violation(Exception):
    def __init__(self, promise, detail):
        super().__init__(f"{promise}: {detail}")
        self.promise = promise


class VirtualLoop(asyncio.BaseEventLoop):
    """Where a real loop would sleep, this one moves its clock."""

    def __init__(self):
        super().__init__()
        self._now = 0.0
        self._selector = self

    def time(self):
        return self._now

    def select(self, timeout):
        if timeout is None:
            raise RuntimeError("every task waits, and no timer is set")
        self._now += timeout

    def _process_events(self, events):
        pass

    def _write_to_self(self):
        pass


class World:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.loop = asyncio.get_running_loop()
        self.failed = self.loop.create_future()
        self.trace = []
        self.counts = Counter()
        self.slowness = 0  # the share of calls that take time
        self.stalls = {}  # by step: how long a script makes it take
        self.tripwires = defaultdict(list)
        self._tasks = {}

    @property
    def now(self):
        return self.loop.time()

    def roll(self, probability):
        return self.chance.random() < probability

    def note(self, kind, *details):
        """Something happened. An action that was waiting for such a step is taken at this very instant."""
        self.trace.append((self.now, kind, details))
        self.counts[kind] += 1
        if self.tripwires.get(kind):
            self.tripwires[kind].pop()()

    async def lag(self, longest_s=0.3, step=""):
        if step in self.stalls:
            await asyncio.sleep(self.stalls[step])
        elif self.chance.random() < self.slowness:
            await asyncio.sleep(longest_s * self.chance.random() ** 2)

    async def wait(self, shortest_s, longest_s):
        await asyncio.sleep(self.chance.uniform(shortest_s, longest_s))

    def spawn(self, coroutine):
        task = self.loop.create_task(coroutine)
        self._tasks[task] = None
        task.add_done_callback(self._ended)
        return task

    def fail(self, error):
        if not self.failed.done():
            self.trace.append((self.now, "VIOLATION", (error,)))
            self.failed.set_result(error)

    async def end(self):
        self.tripwires.clear()
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(list(self._tasks))

    def _ended(self, task):
        del self._tasks[task]
        if not task.cancelled() and task.exception():
            self.fail(task.exception())

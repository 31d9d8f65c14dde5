"""Follows the ConfigMap in which a MindCluster installation keeps its fault policy."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping

from npud.kube.client import Api
from npud.kube.converge import converge
from npud.mindcluster.config_maps import Watched

FAULT_CONFIG = "mindx-dl-fault-config"


class FaultConfig:
    """Run `run()` as a task. `apply` gets the texts by key on each change, and none after a deletion."""

    def __init__(self, api: Api, apply: Callable[[Mapping[str, str]], None]) -> None:
        self._watched = Watched(api, FAULT_CONFIG, f"the fault policy does not follow {FAULT_CONFIG}")
        self._apply = apply
        self._applied: Mapping[str, str] = {}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._watched.run())
            tasks.create_task(converge("the fault policy", self._step, self._watched.changes))

    async def _step(self) -> None:
        texts = config.data if (config := self._watched.current) else {}
        if texts != self._applied:
            self._applied = texts
            self._apply(texts)

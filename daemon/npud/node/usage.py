"""Asks kubelet who holds what."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from npud.core.observations import Failure, Usage
from npud.core.snapshot import Holder
from npud.core.usage import join_holders
from npud.node.ports import Kubelet, PortError, TooOld

REFRESH_GAP_S = 1  # for pods that stay unlisted; each refresh makes kubelet write a file


class UsageReader:
    def __init__(self, kubelet: Kubelet) -> None:
        self._kubelet = kubelet
        self._doubted: frozenset[str] = frozenset()
        self._refresh_at = 0.0

    async def read(
        self, is_ours: Callable[[str], bool], now: float, *, confirm: bool, thorough: bool = False
    ) -> Usage | Failure:
        """The order matters: whoever got a chip before kubelet applied the fence is in a later answer."""

        def ours(holders: Iterable[Holder]) -> list[Holder]:
            return [holder for holder in holders if holder.units and is_ours(holder.resource)]

        allocatable = await self._allocatable() if confirm else None
        try:
            listed = ours(await self._kubelet.listed())
            holders = join_holders(listed, ours(await self._kubelet.recorded()))
            # A finished pod lingers in the checkpoint until a List is followed by a new device list.
            doubted = frozenset(holder.pod.uid for holder in holders if not holder.pod.name)
            if doubted and (thorough or not doubted <= self._doubted or now >= self._refresh_at):
                self._doubted, self._refresh_at = doubted, now + REFRESH_GAP_S
                await self._kubelet.refresh()
                holders = join_holders(listed, ours(await self._kubelet.recorded()))
        except PortError as error:
            return Failure(str(error))
        return Usage(holders, allocatable)

    async def _allocatable(self) -> frozenset[str] | Failure:
        try:
            return await self._kubelet.allocatable()
        except PortError as error:
            return Failure(str(error), unsupported=isinstance(error, TooOld))

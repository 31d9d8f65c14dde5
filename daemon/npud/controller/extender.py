"""The scheduler extender. The scheduler counts a node's AI cores; this knows which chip they lie on."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from npud.controller.context import Context
from npud.controller.packing import Room
from npud.controller.podreader import read_pod
from npud.controller.pods import FRAGMENTED_NODES, FULL_NODES, Claim, Pod
from npud.controller.preemptor import Preemptor
from npud.controller.waiting import CANDIDATES_S, MAX_NODES, live_note, reservation_of, write_note
from npud.kube.client import ApiError, Json, path_of

log = logging.getLogger(__name__)

BINDING_S = 1.0  # how long the next pod waits to see where the last one went
ASSUMED_S = 30.0  # after that, the last one counts on every node that it was offered
WATCH_LAG_S = 0.1  # the scheduler can hear of a freed chip just before we do
RENEW_S = 60.0
NEEDS_NAMES = "set nodeCacheCapable: true on this extender"


@dataclass(frozen=True)
class _Offer:
    pod: Pod
    nodes: frozenset[str]
    at_s: float


class Extender:
    def __init__(self, context: Context, preemptor: Preemptor) -> None:
        self._context = context
        self._cluster = context.cluster
        self._preemptor = preemptor
        self._offers: dict[str, _Offer] = {}  # by UID: passed, and not yet seen bound
        self._cluster.on_pod.append(self._pod_changed)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and not new:
            self._offers.pop(old.uid, None)
        elif new and (new.node or not new.live):
            self._offers.pop(new.uid, None)

    async def filter(self, request: Json) -> Json:
        pod, nodes = read_pod(request["Pod"]), request.get("NodeNames")
        if nodes is None:
            return {"Error": NEEDS_NAMES}
        if not pod or not pod.claim:
            return {"NodeNames": nodes}
        if not self._cluster.synced:
            return {"Error": "the npud controller cannot see the cluster just now"}
        await self._await_bindings(pod)
        refusals = self._refusals(pod, pod.claim, nodes)
        if len(refusals) == len(nodes):
            await asyncio.sleep(WATCH_LAG_S)
            refusals = self._refusals(pod, pod.claim, nodes)
        if passed := [node for node in nodes if node not in refusals]:
            self._offers[pod.uid] = _Offer(pod, frozenset(passed), time.monotonic())
        else:
            await self._note(pod, pod.claim, FRAGMENTED_NODES, nodes)
        # Unresolvable, because the scheduler's own preemption would find nothing to do on them.
        return {"NodeNames": passed, "FailedAndUnresolvableNodes": refusals}

    async def preempt(self, request: Json) -> Json:
        """The scheduler picks victims by counting cores. Its choice stands only where ours cannot help."""
        pod, proposals = read_pod(request["Pod"]), request.get("NodeNameToMetaVictims")
        if proposals is None:
            raise ValueError(NEEDS_NAMES)
        if not pod or not pod.claim:
            return {"NodeNameToMetaVictims": proposals}
        if not self._cluster.synced or reservation_of(pod, time.time()).nodes:
            return {"NodeNameToMetaVictims": {}}
        kept, ours = {}, []
        for node, proposal in proposals.items():
            victims = {victim["UID"] for victim in proposal.get("Pods") or ()}
            tenants = {tenant.uid for tenant in self._cluster.by_node[node] if tenant.claim}
            if victims <= tenants and not _has_rules_about_neighbours(request["Pod"]["spec"]):
                ours.append(node)
            elif not proposal.get("NumPDBViolations") and not self._refusal(pod, pod.claim, node, victims):
                kept[node] = proposal
        if not kept:
            await self._note(pod, pod.claim, FULL_NODES, ours)
        return {"NodeNameToMetaVictims": kept}

    async def _await_bindings(self, pod: Pod) -> None:
        now_s = time.monotonic()
        self._offers = {
            uid: offer
            for uid, offer in self._offers.items()
            if uid != pod.uid and now_s - offer.at_s < ASSUMED_S
        }
        while any(
            offer.at_s <= now_s and time.monotonic() - offer.at_s < BINDING_S
            for offer in self._offers.values()
        ):
            await asyncio.sleep(0.005)

    def _refusals(self, pod: Pod, claim: Claim, nodes: Sequence[str]) -> dict[str, str]:
        return {node: reason for node in nodes if (reason := self._refusal(pod, claim, node))}

    def _refusal(self, pod: Pod, claim: Claim, node: str, without: Collection[str] = ()) -> str:
        assumed = [offer.pod for offer in self._offers.values() if node in offer.nodes]
        tenants = [other for other in (*self._cluster.by_node[node], *assumed) if other.uid not in without]
        room = self._preemptor.room(node, tenants)
        if not (slices := room.place(claim)):
            return room.refusal(claim)
        ahead = [other for other in self._preemptor.ahead_of(pod, claim, node) if other.uid not in room.held]
        later = room.without({tenant.uid for tenant in tenants if tenant.terminating})
        if _fitting(Room(later.chips, {**later.held, pod.uid: slices}), ahead) < _fitting(later, ahead):
            return "the room on its chips is kept for a pod that preempted others"
        return ""

    async def _note(self, pod: Pod, claim: Claim, annotation: str, nodes: Sequence[str]) -> None:
        """Tells the leader, which may be another replica, where only the chips keep the pod out."""
        now_s = time.time()
        if not claim.preempts or reservation_of(pod, now_s).nodes:
            return
        lowest = {
            node: min(priorities)
            for node in nodes
            if (
                priorities := [
                    t.claim.priority for t in self._cluster.by_node[node] if t.claim and not t.ended
                ]
            )
        }
        hopeful = sorted((priority, node) for node, priority in lowest.items() if priority < claim.priority)
        chosen = tuple(node for _, node in hopeful[:MAX_NODES])
        noted = live_note(claim.candidates[annotation == FULL_NODES], now_s, CANDIDATES_S)
        if chosen == noted.nodes and (not chosen or noted.until_s - now_s > CANDIDATES_S - RENEW_S):
            return
        value = write_note(now_s + CANDIDATES_S, chosen) if chosen else None
        patch = {"metadata": {"uid": pod.uid, "annotations": {annotation: value}}}
        try:
            async with asyncio.timeout(2):
                await self._context.api.patch(path_of("pods", pod.namespace, pod.name), patch)
        except (ApiError, TimeoutError) as error:
            log.warning("cannot note where pod %s could preempt: %s", pod.key, error)


def _fitting(room: Room, pods: Sequence[Pod]) -> int:
    count = 0
    for pod in pods:
        if pod.claim and (slices := room.place(pod.claim)):
            room, count = Room(room.chips, {**room.held, pod.uid: slices}), count + 1
    return count


def _has_rules_about_neighbours(spec: Json) -> bool:
    """Then it matters who leaves, not only how much they free, and only the scheduler knows."""
    apart = (spec.get("affinity") or {}).get("podAntiAffinity") or {}
    spread = spec.get("topologySpreadConstraints") or ()
    return (
        bool(apart.get("requiredDuringSchedulingIgnoredDuringExecution"))
        or any(rule.get("whenUnsatisfiable") == "DoNotSchedule" for rule in spread)
        or any(port.get("hostPort") for part in spec["containers"] for port in part.get("ports") or ())
    )

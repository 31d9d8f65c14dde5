"""Evicts the pod behind one of kubelet's holders."""

from __future__ import annotations

from npud.core.memory import Pod
from npud.kube.client import Api, ApiError, Forbidden
from npud.kube.eviction import Eviction, evict
from npud.kube.pods import Pods
from npud.node.ports import PortError


async def evict_holder(api: Api, pods: Pods, pod: Pod) -> None:
    """Only a pod of this node is evicted, and by UID: a namesake may have taken its place elsewhere."""
    try:
        known = pods.find(pod) or next(
            (
                other
                for other in await pods.fetch()
                if other.uid == pod.uid or (not pod.uid and str(other.pod) == str(pod))
            ),
            None,
        )
        if known is None or known.deleting:
            return
        outcome = await evict(api, known.namespace, known.name, uid=known.uid)
    except Forbidden as error:
        raise PortError("npud needs the permissions `list` on pods and `create` on pods/eviction") from error
    except ApiError as error:
        raise PortError(str(error)) from error
    if outcome is Eviction.BLOCKED:
        raise PortError("a disruption budget does not allow it now")

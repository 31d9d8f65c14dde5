"""Returns the cluster to the state it was born in, so that tests can share it."""

from tests.e2e.harness.api import KINDS
from tests.e2e.harness.node import NODE
from tests.e2e.harness.waiting import wait_until

# Deleting a namespace takes many seconds, so those stay, with what Kubernetes puts in each.
SWEPT_KINDS = [kind for kind in KINDS if kind != "Namespace"]
IN_EVERY_NAMESPACE = {("ConfigMap", "kube-root-ca.crt"), ("ServiceAccount", "default")}
RESET_FILES = """
    rm -rf --one-file-system /var/lib/npud /var/log/mindx-dl /run/cdi /user/* /etc/cdi/* /usr/local/Ascend/*
    rm -f /etc/hccn.conf /dev/*davinci* /dev/devmm_svm /dev/hisi_hdc
    for name in davinci{0..15} davinci_manager devmm_svm hisi_hdc; do mknod -m 666 /dev/$name c 1 3; done
"""


def _identity(kind, item):
    return kind, item["metadata"]["name"], item["metadata"].get("namespace")


class Sweeper:
    def __init__(self, node, api):
        self._node, self._api = node, api
        self._original = {_identity(kind, item) for kind in SWEPT_KINDS for item in api.list(kind)}
        self._original_node = api.get("Node", NODE)

    def sweep(self):
        wait_until("the last test's pods are gone", self._delete_workloads)
        for kind in SWEPT_KINDS:
            self._delete_new(kind)
        self._restore_node()
        self.reset_files()
        wait_until("kubelet offers no device", self._offers_nothing)

    def reset_files(self):
        self._node.run("bash", "-ec", RESET_FILES)

    def _delete_workloads(self):
        deleted = [self._delete_new(kind) for kind in SWEPT_KINDS[: SWEPT_KINDS.index("Pod") + 1]]
        return not any(deleted)

    def _delete_new(self, kind):
        new = [
            item
            for item in self._api.list(kind)
            if _identity(kind, item) not in self._original
            and _identity(kind, item)[:2] not in IN_EVERY_NAMESPACE
        ]
        for item in new:
            _, name, namespace = _identity(kind, item)
            # Only our own node has a kubelet to confirm that a pod has stopped.
            grace_s = 1 if item.get("spec", {}).get("nodeName") == NODE else 0
            if item["metadata"].get("deletionGracePeriodSeconds", grace_s + 1) > grace_s:
                self._api.delete(kind, name, namespace, grace_s=grace_s)
        return new

    def _restore_node(self):
        now, original = self._api.get("Node", NODE), self._original_node
        metadata = {
            field: dict.fromkeys(now["metadata"][field]) | original["metadata"][field]
            for field in ("labels", "annotations")
        }
        self._api.patch("Node", NODE, {"metadata": metadata, "spec": {"taints": None, "unschedulable": None}})
        kubelets = {condition["type"] for condition in original["status"]["conditions"]}
        conditions = [condition for condition in now["status"]["conditions"] if condition["type"] in kubelets]
        self._api.patch("Node", f"{NODE}/status", {"status": {"conditions": conditions}})

    def _offers_nothing(self):
        allocatable = self._api.get("Node", NODE)["status"]["allocatable"]
        return all(count == "0" for resource, count in allocatable.items() if "/" in resource)

"""etcd, API server, controller manager, scheduler, containerd and kubelet, with pods that really run."""

import http.client
import json
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.e2e.harness import components
from tests.e2e.harness.api import Api
from tests.e2e.harness.node import NODE, NODE_IP, Node, why_unavailable
from tests.e2e.harness.pods import RESOURCE
from tests.e2e.harness.processes import Process
from tests.e2e.harness.programs import locked
from tests.e2e.harness.sweeping import Sweeper
from tests.e2e.harness.waiting import wait_until

API_CLIENTS = ("kube-controller-manager", "kube-scheduler", "kubelet")
POD_RESOURCES = """
import grpc
from npud.proto import podresources_pb2 as wire, podresources_pb2_grpc as api
options = [("grpc.default_authority", "localhost")]
channel = grpc.insecure_channel("unix:///var/lib/kubelet/pod-resources/kubelet.sock", options)
stub, patient = api.PodResourcesListerStub(channel), {"wait_for_ready": True, "timeout": 30}
def listed(): return stub.List(wire.ListPodResourcesRequest(), **patient)
def allocatable(): return stub.GetAllocatableResources(wire.AllocatableResourcesRequest(), **patient)
"""


class Cluster:
    """Its node has /dev/davinci0..15 and the manager nodes, all aliases of /dev/null."""

    @classmethod
    @contextmanager
    def running(cls):
        """Waits for any other cluster on this machine to end first: two would starve each other."""
        if reason := why_unavailable():
            raise RuntimeError(f"the test cluster cannot run here: {reason}")
        programs = components.install()
        with (
            locked(Path(tempfile.gettempdir(), "npud-cluster.lock")),
            tempfile.TemporaryDirectory(prefix="npud-") as directory,
            Node(Path(directory), programs) as node,
        ):
            cluster = cls(node)
            try:
                cluster._boot()
            except TimeoutError as error:
                tails = [f"--- {name}\n{part.log()[-1500:]}" for name, part in cluster._started().items()]
                raise RuntimeError("\n".join([f"the test cluster did not start: {error}", *tails])) from None
            yield cluster

    def __init__(self, node):
        components.configure(node.dir, node.cgroup)
        node.furnish()
        self.node, self.dir, self.api = node, node.dir, Api(node)
        self._components = {
            name: Process(node, node.dir / f"logs/{name}.log", line.split())
            for name, line in components.command_lines(node.dir).items()
        }
        self._api_was_down = False

    def _boot(self):
        for name in ("etcd", "containerd", "kube-apiserver"):
            self.start(name)
        wait_until("containerd listens", self.node.path("/run/containerd/containerd.sock").exists)
        self.import_image(self.dir / "busybox.tar")
        for name in API_CLIENTS:
            self.start(name)
        self._wait_schedulable()
        self.namespace("default")
        self._sweeper = Sweeper(self.node, self.api)
        self._sweeper.reset_files()

    def _started(self):
        return {name: part for name, part in self._components.items() if part.log_path.exists()}

    def _wait_schedulable(self):
        def schedulable():
            node = self.api.get("Node", NODE)
            return node and not node["spec"].get("taints") and _is_true(node, "Ready")

        wait_until("the node is Ready", schedulable, 120)

    def sweep(self):
        """Undoes what a test did."""
        if self._api_was_down:
            # Clients back off for up to a minute after an outage; new ones connect at once.
            for name in API_CLIENTS:
                self.stop(name)
        for name, component in self._components.items():
            if not component.running:
                self.start(name)
        self._api_was_down = False
        self._sweeper.sweep()
        self._wait_schedulable()

    # Components

    def start(self, name):
        self._components[name].start()
        if name == "kube-apiserver":
            wait_until("the API server is ready", self.api.ready, 120)

    def stop(self, name):
        """`kill -9`. Containers outlive both kubelet and containerd."""
        self._api_was_down |= name in ("etcd", "kube-apiserver")
        self._components[name].kill(children=False)

    def restart(self, name):
        self.stop(name)
        self.start(name)

    def restart_kubelet(self):
        """Returns once a device plugin has registered with the new one."""

        def registrations():
            return self.component_log("kubelet").count("Got registration request")

        self.stop("kubelet")
        before = registrations()
        self.start("kubelet")
        wait_until("a plugin registers again", lambda: registrations() > before)

    def component_log(self, name):
        return self._components[name].log()

    # The node

    def run(self, *argv, **options):
        """Runs a program on the node, and returns its output."""
        return self.node.run(*argv, **options).stdout

    def kubectl(self, *argv, **options):
        return self.run("kubectl", *argv, **options)

    def apply(self, *manifests):
        self.kubectl("apply", "-f", "-", stdin="\n".join(map(json.dumps, manifests)))

    def ask_kubelet(self, code):
        """Runs Python on the node, where `listed()` and `allocatable()` call the pod-resources API."""
        return self.run(sys.executable, "-c", POD_RESOURCES + code)

    def import_image(self, archive):
        self.run("ctr", "-n", "k8s.io", "image", "import", archive)

    def fetch(self, port, path="/", host=NODE_IP):
        """The body of a GET on the node's network; None unless something there answers 200."""
        connection = http.client.HTTPConnection(host, port, timeout=30)
        connection._create_connection = self.node.connect
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.read().decode() if response.status == 200 else None
        except OSError:
            return None
        finally:
            connection.close()

    def allocatable(self, resource=RESOURCE):
        return int(self.api.get("Node", NODE)["status"]["allocatable"].get(resource, 0))

    def wait_allocatable(self, count, resource=RESOURCE, seconds=60):
        wait_until(
            f"{count} of {resource} are allocatable", lambda: self.allocatable(resource) == count, seconds
        )

    # Accounts

    def namespace(self, name):
        """Makes sure that the namespace exists and can take pods."""
        if not self.api.get("Namespace", name):
            self.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        wait_until(f"{name} has its service account", lambda: self.api.get("ServiceAccount", "default", name))

    def kubeconfig_for(self, account, namespace="kube-system"):
        """The path of a kubeconfig with the rights of an existing service account."""
        url = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        token = self.api.request("POST", url, {"spec": {}})["status"]["token"]
        path = self.dir / f"kubeconfig-{namespace}-{account}"
        path.write_text(components.kubeconfig(self.dir, token))
        return path

    # Pods

    def phase(self, name, namespace="default"):
        """None once the pod is gone."""
        pod = self.api.get("Pod", name, namespace)
        return pod and pod["status"]["phase"]

    def is_ready(self, name, namespace="default"):
        pod = self.api.get("Pod", name, namespace)
        return bool(pod) and _is_true(pod, "Ready")

    def wait_ready(self, name, namespace="default", seconds=60):
        def ready():
            pod = self.api.get("Pod", name, namespace)
            assert not pod or pod["status"]["phase"] != "Failed", f"pod {name} failed: {pod['status']}"
            return pod and _is_true(pod, "Ready") and pod

        return wait_until(f"pod {name} is Ready", ready, seconds)

    def run_pod(self, manifest):
        """Creates the pod, and returns it once it is Ready."""
        metadata = self.api.create(manifest)["metadata"]
        return self.wait_ready(metadata["name"], metadata["namespace"])

    def delete_pod(self, name, namespace="default"):
        self.api.delete("Pod", name, namespace)
        wait_until(f"pod {name} is gone", lambda: not self.phase(name, namespace))

    def pod_log(self, name, namespace="default", container=""):
        return self.api.request(
            "GET", f"/api/v1/namespaces/{namespace}/pods/{name}/log?container={container}"
        )

    def pod_exec(self, name, *argv, namespace="default", **options):
        return self.kubectl("exec", "-n", namespace, name, "--", *argv, **options)

    def chips_of(self, name, namespace="default"):
        """The numbers of the /dev/davinciN nodes inside a running pod."""
        nodes = self.pod_exec(name, "ls", "/dev", namespace=namespace).split()
        return {int(number) for node in nodes if (number := node.removeprefix("davinci")).isdigit()}


def _is_true(item, condition):
    conditions = item["status"].get("conditions", [])
    return any(entry["type"] == condition and entry["status"] == "True" for entry in conditions)

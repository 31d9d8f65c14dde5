"""The machine that the cluster runs on: private network, mount, PID, UTS and cgroup namespaces."""

import ctypes
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from tests.e2e.harness.waiting import wait_until

NODE, NODE_IP, API_PORT = "node1", "10.250.0.1", 6443
NAMESPACES = ["--net", "--mount", "--pid", "--uts", "--cgroup"]
CLONE_NEWNET = 0x40000000


def why_unavailable():
    if os.geteuid() != 0:
        return "it makes namespaces and mounts, which needs root"
    if not Path("/sys/fs/cgroup/cpuset/cpuset.cpus").exists():
        return "it needs cgroup v1 (boot with systemd.unified_cgroup_hierarchy=0)"
    return None


class Node:
    """Everything on the node ends with it, and it ends with this process, however that dies."""

    def __init__(self, directory, programs):
        self.dir = directory
        self.cgroup = directory.name
        direct = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        self.env = direct | {
            "PATH": f"{Path(sys.executable).parent}:{programs}:{os.environ['PATH']}",
            "KUBECONFIG": f"{directory}/kubeconfig",
            "NODE_NAME": NODE,
            "HOST_IP": NODE_IP,
            "KUBERNETES_SERVICE_HOST": NODE_IP,
            "KUBERNETES_SERVICE_PORT": str(API_PORT),
        }
        self._network = ThreadPoolExecutor(1, initializer=self.join_network)

    def __enter__(self):
        # PID 1 reaps orphans until our end of the pipe closes; the kernel then ends the rest.
        self._launcher = subprocess.Popen(
            ["unshare", *NAMESPACES, "--fork", "--mount-proc", "bash", "-c", "echo up; cat <&0 & wait $!"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        if (said := self._launcher.stdout.readline().strip()) != "up":
            raise RuntimeError(f"cannot make the node's namespaces: {said}")
        pid = self._launcher.pid
        self._init = int(Path(f"/proc/{pid}/task/{pid}/children").read_text())
        return self

    def __exit__(self, *_):
        self._network.shutdown()
        self._launcher.communicate()
        wait_until("the node's cgroups are removed", self._remove_cgroups)
        with suppress(OSError):
            os.rmdir("/user")  # The one mount point that the node has to make on the real machine.

    def furnish(self):
        self.run("bash", Path(__file__).with_name("furnish.sh"), self.dir, self.cgroup)

    def command(self, *argv):
        """`argv`, wrapped to run on the node."""
        return ["nsenter", "-t", str(self._init), *NAMESPACES, f"--wdns={os.getcwd()}", *map(str, argv)]

    def run(self, *argv, stdin="", env=None, check=True):
        environment = self.env | (env or {})
        done = subprocess.run(
            self.command(*argv), env=environment, input=stdin, capture_output=True, text=True
        )
        if check and done.returncode:
            raise RuntimeError(f"{' '.join(map(str, argv))} exited {done.returncode}: {done.stderr.strip()}")
        return done

    def path(self, path):
        """The node's file `path`, as seen from here. Absolute links (/var/run) do not follow."""
        return Path(f"/proc/{self._init}/root{path}")

    def connect(self, address, timeout, _source=None):
        """A TCP connection made on the node. A socket stays in the namespace that it was born in."""
        return self._network.submit(socket.create_connection, address, timeout).result()

    def join_network(self):
        with open(f"/proc/{self._init}/ns/net") as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), "cannot join the node's network")

    def _remove_cgroups(self):
        find = ["find", "/sys/fs/cgroup", "-depth", "-type", "d", "-path", f"*/{self.cgroup}*", "-delete"]
        return subprocess.run(find, capture_output=True).returncode == 0

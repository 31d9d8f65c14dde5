"""`python -m tests.e2e.harness [COMMAND...]` runs a command, or a shell, on a fresh cluster's node."""

import subprocess
import sys

from tests.e2e.harness.cluster import Cluster

with Cluster.running() as cluster:
    status = subprocess.call(cluster.node.command(*sys.argv[1:] or ["bash"]), env=cluster.node.env)
sys.exit(status)

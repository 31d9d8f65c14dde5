"""Pods that come and go: short jobs, crash loops, and jobs with an init container."""

import http.client
import itertools
import time
from contextlib import suppress

from tests.e2e.harness import NODE, ApiError, pod

PODS_AT_ONCE = 5
MOUNT = "/hardware"
API_FAILURES = (OSError, http.client.HTTPException, ApiError)


class Churn:
    def __init__(self, cluster, rig, random, counts):
        self._api, self._rig, self._random, self._counts = cluster.api, rig, random, counts
        self._numbers = itertools.count(1000)
        self._delete_at = {}

    def step(self):
        """Returns the seconds until the next."""
        with suppress(*API_FAILURES):
            present = self._api.list("Pod", "default")
            for item in present:
                name, ended = item["metadata"]["name"], item["status"]["phase"] in ("Succeeded", "Failed")
                if ended or time.monotonic() > self._delete_at[name]:
                    self._api.delete("Pod", name)
            if len(present) < PODS_AT_ONCE:
                manifest = self._pod()
                self._delete_at[manifest["metadata"]["name"]] = time.monotonic() + self._random.uniform(8, 20)
                self._api.create(manifest)
                self._counts["pods"] += 1
        return 0.5

    def all_gone(self):
        present = self._api.list("Pod", "default")
        for item in present:
            self._api.delete("Pod", item["metadata"]["name"])
        return not present

    def _pod(self):
        random = self._random
        kind = random.choice(("job", "job", "crash-loop", "init"))
        manifest = pod(
            f"{kind}-{next(self._numbers)}",
            random.choice((1, 1, 1, 2, 2, 4)),
            mounts={MOUNT: self._rig.state_dir},
            restartPolicy="Always" if kind == "crash-loop" else "Never",
        )
        spec = manifest["spec"]
        (main,) = spec["containers"]
        main["command"] = self._command(status=int(kind == "crash-loop"))
        if kind == "init":
            spec["initContainers"] = [main | {"name": "init", "command": self._command(status=0)}]
        if random.random() < 0.25:
            spec["nodeName"] = NODE  # past the scheduler, so it can reach kubelet in the middle of a reset
        return manifest

    def _command(self, status):
        warm_up_ms, hold_ms = self._random.choice((0, 0, 1500)), self._random.randint(300, 3000)
        return [f"{MOUNT}/job", MOUNT, *map(str, (next(self._numbers), warm_up_ms, hold_ms, status))]

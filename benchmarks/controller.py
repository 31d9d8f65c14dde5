"""Fault-to-deletion time, memory and cost per event of `npud controller`, on a real API server.

    python -m benchmarks.controller [--nodes 100 1000] [--faults 20]

It needs what `make e2e` needs. The nodes are API objects with 8 pods each, in jobs of two pods on two nodes.
"""

import argparse
import asyncio
import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from npud.kube.client import connect, path_of
from npud.kube.watch import Watch
from tests.e2e.harness import NPUD, Cluster, Process, wait_until
from tests.support import kubeobjects

PODS_PER_NODE = 8
EVENTS = 1000
WRITERS = 16


def pod_manifest(node, chip):
    """About the size of a real one, since every event is parsed whole."""
    labels = kubeobjects.opted(f"job-{node // 2}-{chip}")
    item = kubeobjects.pod(f"pod-{node}-{chip}", f"node-{node}", [chip], labels)
    item["spec"]["automountServiceAccountToken"] = False
    env = [{"name": f"SETTING_{number}", "value": "x" * 30} for number in range(20)]
    item["spec"]["containers"][0] |= {"image": "localhost/model:1", "env": env}
    return item


async def each(items, act):
    pending = iter(items)

    async def work():
        for item in pending:
            await act(item)

    await asyncio.gather(*(work() for _ in range(WRITERS)))


async def populate(api, nodes):
    async def add(node):
        await api.create(path_of("nodes"), kubeobjects.node(f"node-{node}"))
        await api.create(path_of("configmaps", "kube-system"), kubeobjects.device_info(f"node-{node}"))
        for chip in range(PODS_PER_NODE):
            item = pod_manifest(node, chip)
            await api.create(path_of("pods", "default"), item)
            await api.patch(
                path_of("pods", "default", item["metadata"]["name"], "status"), {"status": item["status"]}
            )

    await each(nodes, add)


async def report(api, node, unhealthy=()):
    item = kubeobjects.device_info(f"node-{node}", unhealthy)
    await api.replace(path_of("configmaps", "kube-system", item["metadata"]["name"]), item)


async def fault_to_deletion_s(api, node, chip):
    """From before the fault is written until a watch shows that both pods of the job are gone."""
    gone = asyncio.Event()
    selector = f"training.kubeflow.org/job-name=job-{node // 2}-{chip}"
    pods = Watch(
        api, path_of("pods", "default"), bool, labels=selector, on_change=lambda *_: pods.items or gone.set()
    )
    task = asyncio.create_task(pods.run())
    await pods.wait_synced()
    assert len(pods.items) == 2
    began = time.monotonic()
    await report(api, node, [chip])
    await asyncio.wait_for(gone.wait(), 60)
    elapsed_s = time.monotonic() - began
    task.cancel()
    await report(api, node)
    return elapsed_s


def cpu_s(process):
    return sum(process.cpu_times()[:2])


async def quiet(process):
    while True:
        before_s = cpu_s(process)
        await asyncio.sleep(1)
        if cpu_s(process) - before_s < 0.03:
            return


async def cpu_ms_per_event(api, process, count):
    """Half are a node's report, and half a change to a pod that the controller must think about."""

    async def change(number):
        node = number // 2 % count
        if number % 2:
            labels = {"metadata": {"labels": {"fault-retry-times": str(count + number)}}}
            await api.patch(path_of("pods", "default", f"pod-{node}-7"), labels)
        else:
            item = kubeobjects.device_info(f"node-{node}", at_s=time.time() - 1 - number // (2 * count))
            await api.replace(path_of("configmaps", "kube-system", item["metadata"]["name"]), item)

    await quiet(process)
    before_s = cpu_s(process)
    for number in range(EVENTS):
        await change(number)
    await asyncio.sleep(0.5)
    return (cpu_s(process) - before_s) * 1000 / EVENTS


def peak_mib(process):
    with open(f"/proc/{process.pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


async def measure(cluster, sizes, faults):
    api = await connect(cluster.dir / "kubeconfig")
    print("| Nodes | Pods | Fault to deletion, median | Worst | Peak memory | CPU per event | Start | Load |")
    print("|--:|--:|--:|--:|--:|--:|--:|--:|")
    try:
        for present, count in zip([0, *sizes], sizes, strict=False):
            await populate(api, range(present, count))
            began = time.monotonic()
            controller = Process(
                cluster.node, cluster.dir / f"controller-{count}.log", [NPUD, "controller"]
            ).start()
            wait_until("the controller is active", lambda c=controller: "is now active" in c.log(), 300)
            start_s, process = time.monotonic() - began, controller.family()[0]
            await quiet(process)  # it first writes a rank table for every job
            times = [await fault_to_deletion_s(api, count - 1 - 2 * n, 0) for n in range(faults)]
            cost_ms = await cpu_ms_per_event(api, process, count)
            print(
                f"| {count} | {count * PODS_PER_NODE} | {statistics.median(times):.2f} s "
                f"| {max(times):.2f} s | {peak_mib(process):.0f} MiB | {cost_ms:.2f} ms "
                f"| {start_s:.1f} s | {os.getloadavg()[0]:.1f} |",
                flush=True,
            )
            controller.stop()
    finally:
        await api.close()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--nodes", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--faults", type=int, default=20)
    options = parser.parse_args()
    sizes = sorted(options.nodes)
    steps = [count - present for present, count in zip([0, *sizes], sizes, strict=False)]
    if options.faults < 1 or any(step % 2 or step < 2 * options.faults for step in steps):
        parser.error("each size must add an even number of nodes, at least two for each fault")
    with Cluster.running() as cluster, ThreadPoolExecutor(1, initializer=cluster.node.join_network) as inside:
        # They would find that the nodes have no kubelet, and evict their pods.
        for name in ("kube-controller-manager", "kube-scheduler", "kubelet"):
            cluster.stop(name)
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            del os.environ[name]
        inside.submit(asyncio.run, measure(cluster, sizes, options.faults)).result()


if __name__ == "__main__":
    main()

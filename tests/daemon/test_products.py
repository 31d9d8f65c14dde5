"""Fault, wait, reset and return on every product, through every backend, in the daemon process."""

import pytest

from npuhal.fake.machines import MACHINES
from tests.support.daemon import eventually

EIGHT, SIXTEEN = set(range(8)), set(range(16))

# The chip that faults, and the chips that must be idle for its reset.
DOMAINS = {
    "800i-a2": (2, EIGHT),
    "800i-a2-no-hccs": (2, {2}),
    "800t-a2": (7, EIGHT),
    "900-a2-pod": (0, EIGHT),
    "200t-a2-box16": (3, SIXTEEN),
    "200i-a2-box": (5, EIGHT),
    "300i-a2": (3, {3}),
    "900-a3": (1, {0, 1, 8, 9}),
    "800t-a3": (10, {2, 3, 10, 11}),
    "800i-a3": (7, {6, 7, 14, 15}),
    "9000-a3": (5, {4, 5}),
    "800-9000": (5, {4, 5, 6, 7}),
    "900-pod": (0, {0, 1, 2, 3}),
    "300i-3000": (6, {4, 5, 6, 7}),
    "300i-3010": (6, {6}),
    "300i-pro": (4, {4}),
    "300v-pro": (1, {1}),
    "300v": (2, {2}),
    "300i-duo": (3, {2, 3}),
    "350": (1, {1}),
}
WHOLE_HOST_WITH_NPU_SMI = {"900-a3", "800t-a3", "800i-a3", "9000-a3", "800-9000", "900-pod"}


def test_the_table_has_every_product_that_can_be_reset():
    assert DOMAINS.keys() == {name for name, machine in MACHINES.items() if machine.reset_groups}


@pytest.mark.parametrize("backend", ["dcmi", "npu-smi", "fake"])
@pytest.mark.parametrize("product", DOMAINS)
async def test_a_reset_waits_for_its_domain_and_for_nothing_else(site, product, backend):
    rig, kubelet = site.install(product, backend, reset_s=0.02, boot_s=0.02), site.kubelet
    rig.refuse_busy(False)  # so that only npud stands between a process and the reset
    everything = {chip.id for chip in rig.machine.chips}
    faulty, domain = DOMAINS[product]
    if backend == "npu-smi" and product in WHOLE_HOST_WITH_NPU_SMI:
        domain = everything
    peer = max(domain, key=lambda chip: abs(chip - faulty))
    outsider = min(everything - domain, key=lambda chip: abs(chip - faulty), default=None)

    daemon = await site.run("-hotReset=2", "-listWatchPeriod=3")
    (resource,) = kubelet.plugins

    async def on_offer(chips):
        def offered():
            return {int(unit.rpartition("-")[2]) for unit in kubelet.healthy(resource)}

        await eventually(f"chips {sorted(chips)} are on offer", lambda: offered() == chips)

    async def start(pod, chip):
        await kubelet.admit(pod, resource, [f"{resource.removeprefix('huawei.com/')}-{chip}"])
        await kubelet.start_container(pod)

    await on_offer(everything)
    await start("peer", peer)
    rig.fault(faulty)
    await on_offer(everything - domain)
    await daemon.says(f"waits for pod default/peer on chip {peer}")
    assert not rig.resets()

    rig.add_process(peer, 4242)
    kubelet.end("peer")
    await daemon.says(f"waits for process 4242 on chip {peer}")
    if outsider is not None:
        await start("outsider", outsider)
        rig.add_process(outsider, 4343)
    assert not rig.resets()

    rig.remove_process(peer, 4242)
    await on_offer(everything)
    (reset,) = rig.resets()
    assert (set(reset.chips), reset.pids) == (domain, ())
    assert not rig.down()

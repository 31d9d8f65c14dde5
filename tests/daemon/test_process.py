"""The daemon as a process: bad input, signals, and what kubelet asks of it."""

import shutil
import signal
from dataclasses import replace

import pytest

from npud.proto import deviceplugin_pb2 as wire
from npuhal.fake.machines import MACHINES
from tests.support.daemon import RESOURCE, eventually

FAKE = "--backend=fake"
BAD_STARTS = {
    "no driver": ([], 1, "libdcmi.so"),
    "no kubelet directory": ([FAKE, "--plugin-dir={dir}/nowhere"], 1, "nowhere does not exist"),
    "unknown flag": (["-hotRest=0"], 2, "-hotRest"),
    "bad machine file": ([FAKE, "--machine={dir}/bad.yaml"], 1, "bad.yaml"),
    "missing machine file": ([FAKE, "--machine={dir}/none.yaml"], 1, "none.yaml"),
    "online reset": (["-hotReset=1"], 2, "-hotReset=2"),
    "state directory is a file": ([FAKE, "--state-dir={dir}/bad.yaml"], 1, "bad.yaml"),
}


@pytest.mark.parametrize(("flags", "status", "words"), BAD_STARTS.values(), ids=list(BAD_STARTS))
async def test_a_bad_start_gives_one_message(site, flags, status, words):
    if not flags and shutil.which("npu-smi"):
        pytest.skip("this machine has a driver")
    (site.dir / "bad.yaml").write_text("chips: [")
    daemon = site.launch(*(flag.format(dir=site.dir) for flag in flags))
    assert await daemon.ended() == status
    (line,) = daemon.log().splitlines()
    assert words in line
    assert not site.kubelet.registrations


async def test_a_library_that_does_not_load_gives_one_message(site):
    site.install().library.write_text("not a library")
    daemon = site.launch()
    assert await daemon.ended() == 1
    (line,) = daemon.log().splitlines()
    assert "libdcmi.so" in line


async def test_sighup_registers_again_and_sigterm_leaves_nothing_even_with_a_call_hung(site):
    rig = site.install()
    daemon = await site.run("-listWatchPeriod=3")
    daemon.process.send_signal(signal.SIGHUP)
    await eventually("a second registration", lambda: site.kubelet.registrations == 2)
    await site.offered(8)

    rig.hang(0)
    await eventually("a call hangs", lambda: rig.in_flight(0))
    workers = daemon.workers()
    assert await daemon.stop() == 0
    await eventually("the workers end", lambda: workers and not any(map(_runs, workers)))
    assert "Traceback" not in daemon.log()
    assert [path.name for path in site.kubelet.plugin_dir.glob("*.sock")] == ["kubelet.sock"]


def _runs(process):
    return process.is_running() and process.status() != "zombie"


async def test_sigterm_ends_the_wait_for_kubelet(site):
    site.install(backend="fake")
    await site.kubelet.stop()
    daemon = site.launch()
    await daemon.says("Waiting for kubelet")
    assert await daemon.stop() == 0


async def test_with_an_old_kubelet_it_offers_chips_and_says_why_it_does_not_reset(site):
    rig = site.install()
    site.kubelet.knows_allocatable = False
    daemon = await site.run("-hotReset=0")
    rig.fault(2)
    await daemon.says("Kubernetes 1.23")
    await site.offered(7)
    assert "Kubernetes 1.23" in (await site.npud("why", "2")).stdout
    assert not rig.mutations()


async def test_devices_carry_their_numa_node_where_it_is_known(site):
    machine, numa_nodes = MACHINES["300i-a2"], [0, 0, 3, None]
    chips = tuple(replace(chip, numa_node=numa_nodes[chip.id]) for chip in machine.chips)
    site.install(replace(machine, chips=chips), "npu-smi")
    await site.run()
    devices = site.kubelet.plugins[RESOURCE].lists[-1].devices
    assert [[node.ID for node in device.topology.nodes] for device in devices] == [[0], [0], [3], []]
    assert not devices[3].HasField("topology")


@pytest.mark.parametrize(
    ("machine", "placements"),
    [
        ("800-9000", [[0], [1, 2], [4, 5, 6, 7], [3]]),
        ("800i-a3", [[0], [2, 3], [1], [4, 5, 6, 7]]),
        ("300i-duo", [[0], [2, 3], [1]]),
        ("200t-a2-box16", [[0, 1, 2, 3, 4, 8, 9, 10, 11, 12], [5, 6, 7]]),
    ],
)
async def test_pods_stay_within_a_group_and_keep_whole_groups_free(site, machine, placements):
    site.install(machine, "fake")
    await site.run()
    (resource,) = site.kubelet.plugins
    assert site.kubelet.plugins[resource].options.get_preferred_allocation_available
    for number, chips in enumerate(placements):
        pod = await site.kubelet.admit(f"pod-{number}", resource, len(chips))
        assert sorted(int(unit.rpartition("-")[2]) for unit in pod.ids) == chips


async def test_a_preference_keeps_the_required_ids_and_never_fails(site):
    site.install("800-9000", "fake")
    await site.run()
    everything = site.kubelet.healthy(RESOURCE)
    request = wire.PreferredAllocationRequest()
    ask = request.container_requests.add
    ask(available_deviceIDs=everything, must_include_deviceIDs=["Ascend910-6"], allocation_size=4)
    ask(available_deviceIDs=["strange", "Ascend910-1"], allocation_size=3)
    ask(allocation_size=-1)
    response = await site.kubelet.plugins[RESOURCE].stub.GetPreferredAllocation(request)
    chosen = [sorted(answer.deviceIDs) for answer in response.container_responses]
    assert chosen == [everything[4:], ["Ascend910-1", "strange"], []]

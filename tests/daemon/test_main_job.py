"""The daemon process, over real sockets: offer, fault, drain, reset, return."""

import asyncio

import grpc
import pytest

from tests.support.daemon import RESOURCE, eventually, throughout


async def test_a_ring_is_fenced_and_waits_for_its_busy_peer(site):
    rig = site.install("800i-a2")
    daemon = await site.run("-hotReset=0")
    assert site.kubelet.healthy(RESOURCE) == [f"Ascend910-{chip}" for chip in range(8)]
    await site.kubelet.admit("train", RESOURCE, ["Ascend910-0", "Ascend910-1"])
    await site.kubelet.start_container("train")

    rig.fault(2)
    await site.offered(0)
    await daemon.says("waits for pod default/train on chips 0-1")
    await throughout("nothing is reset", lambda: not rig.resets(), 1)

    site.kubelet.end("train")
    await site.offered(8)
    assert [sorted(reset.chips) for reset in rig.resets()] == [list(range(8))]
    assert await daemon.stop() == 0
    assert "Traceback" not in daemon.log()
    assert [path.name for path in site.kubelet.plugin_dir.glob("*.sock")] == ["kubelet.sock"]


async def test_a_holder_that_only_the_checkpoint_shows_blocks_the_reset(site):
    rig = site.install("800i-a2")
    await site.run("-hotReset=0")
    pod = await site.kubelet.admit("init", RESOURCE, 1)
    pod.listed = False
    rig.fault(7)
    await site.offered(0)
    await throughout("nothing is reset", lambda: not rig.resets(), 2)
    site.kubelet.end("init")
    await eventually("the reset", rig.resets)


async def test_the_gate_holds_a_container_through_the_reset_of_its_chip(site):
    rig = site.install("800i-a2", boot_s=1)
    await site.run("-hotReset=0")
    await site.kubelet.admit("serve", RESOURCE, ["Ascend910-3"])
    await site.kubelet.start_container("serve")
    rig.fault(3)
    await site.offered(0)

    await site.kubelet.start_container("serve")
    assert len(rig.resets()) == 1
    assert not rig.down()


async def test_allocate_names_an_unknown_device(site):
    site.install("800i-a2", "fake")
    await site.run()
    with pytest.raises(grpc.aio.AioRpcError) as refusal:
        await site.kubelet.admit("lost", RESOURCE, ["Ascend910-0", "Ascend910-99"])
    assert refusal.value.code() is grpc.StatusCode.INVALID_ARGUMENT
    assert "Ascend910-99" in refusal.value.details()


async def test_it_waits_for_kubelet_and_registers_again_after_every_loss(site):
    site.install("800i-a2", "fake")
    await site.kubelet.stop()
    daemon = site.launch()
    await daemon.says("Waiting for kubelet")
    await site.kubelet.start()
    await site.offered(8)
    for _ in range(3):
        await site.kubelet.stop()
        await asyncio.sleep(0.2)
        await site.kubelet.start()
        await site.offered(8)
    await site.kubelet.drop_streams()
    await site.offered(8)
    assert site.kubelet.registrations == 5

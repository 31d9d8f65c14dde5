"""Each way of sharing a chip, with its example manifest, on the real kubelet and scheduler."""

from dataclasses import replace

import pytest

from npuhal.fake.machines import MACHINES
from tests.e2e.harness import BUSYBOX, NODE, RESOURCE, pod, wait_until
from tests.e2e.soak.jobs import crash, read_runs, working_pod
from tests.support.deploy import DEPLOY, read_manifest
from tests.support.standin import StandIn

CARD, CORES = "huawei.com/Ascend310P", "huawei.com/npu-core"
CHIP = 1


@pytest.fixture
def card(cluster, workdir):
    """One 310P of eight AI cores. The stand-in makes no device nodes, so those of its vNPUs are made here."""
    like = MACHINES["300i-pro"]
    cluster.run("bash", "-c", "for n in {116..131}; do mknod -m 666 /dev/vdavinci$n c 1 3; done")
    rig = StandIn(workdir, replace(like, chips=like.chips[:1], reset_groups=((CHIP,),)))
    rig.refuse_busy(False)
    return rig


def example(name):
    (manifest,) = read_manifest(DEPLOY / f"examples/sharing/{name}.yaml")
    manifest["spec"]["containers"][0] |= {"image": BUSYBOX, "imagePullPolicy": "Never"}
    return manifest


def inside(cluster, name):
    """The numbers of the device nodes, and the two variables."""
    said = cluster.pod_exec(name, "sh", "-c", 'echo "$ASCEND_VISIBLE_DEVICES/$ASCEND_RUNTIME_OPTIONS"')
    return cluster.chips_of(name), *said.strip().split("/")


def lasts_through_a_restart(cluster, npud, name, resource, count):
    """A container that restarts under the new daemon gets the same again."""
    before = inside(cluster, name)
    npud.kill()
    cluster.wait_allocatable(0, resource)
    npud.start()
    cluster.wait_allocatable(count, resource)
    assert inside(cluster, name) == before

    container = cluster.api.get("Pod", name)["status"]["containerStatuses"][0]["containerID"]
    cluster.run("ctr", "-n", "k8s.io", "task", "kill", "-s", "KILL", container.rpartition("/")[2])
    wait_until(
        "the container restarts",
        lambda: cluster.api.get("Pod", name)["status"]["containerStatuses"][0]["restartCount"],
    )
    cluster.wait_ready(name)
    assert inside(cluster, name) == before


def urgent(cluster):
    kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    cluster.api.create(kind | {"metadata": {"name": "urgent"}, "value": 1000})
    return {"priorityClassName": "urgent"}


def test_a_static_vnpu(cluster, daemon, card):
    card.add_vnpu(CHIP, "vir02", 116)
    npud = daemon(card, "-hotReset=0")
    cluster.wait_allocatable(1, f"{CARD}-2c")
    cluster.run_pod(example("static-vnpu"))

    assert inside(cluster, "static-vnpu") == ({116}, "116", "VIRTUAL")
    lasts_through_a_restart(cluster, npud, "static-vnpu", f"{CARD}-2c", 1)
    assert cluster.allocatable(CARD) == 0


def test_a_dynamic_vnpu(cluster, daemon, card):
    npud = daemon(card, "-presetVirtualDevice=false", "-hotReset=0")
    cluster.wait_allocatable(8, CORES)
    cluster.run_pod(example("dynamic-vnpu"))

    (vnpu,) = card.vnpus(CHIP)
    assert vnpu.template == "vir04"
    assert inside(cluster, "dynamic-vnpu") == ({vnpu.id}, str(vnpu.id), "VIRTUAL")
    lasts_through_a_restart(cluster, npud, "dynamic-vnpu", CORES, 8)
    assert card.vnpus(CHIP) == (vnpu,)

    cluster.delete_pod("dynamic-vnpu")
    wait_until("the vNPU is destroyed", lambda: not card.vnpus(CHIP))


def test_a_dynamic_vnpu_follows_volcanos_annotation(cluster, daemon, card):
    npud = daemon(card, "-presetVirtualDevice=false", "-volcanoType=true")
    cluster.wait_allocatable(8, CORES)
    chosen = {CORES: f"{CHIP}-vir04_4c_dvpp", "predicate-time": "1"}
    cluster.run_pod(pod("job", 4, resource=CORES, annotations=chosen, restartPolicy="Always"))

    (vnpu,) = card.vnpus(CHIP)
    assert (vnpu.template, cluster.chips_of("job")) == ("vir04_4c_dvpp", {vnpu.id})
    lasts_through_a_restart(cluster, npud, "job", CORES, 8)


def test_a_time_slice(cluster, daemon, card):
    npud = daemon(card, "-shareDevCount=2", "-hotReset=0")
    cluster.wait_allocatable(2, CARD)
    cluster.run_pod(example("time-slice"))
    cluster.run_pod(pod("neighbour", 1, resource=CARD))

    assert card.shared(CHIP)
    assert inside(cluster, "time-slice") == inside(cluster, "neighbour") == ({CHIP}, str(CHIP), "")
    lasts_through_a_restart(cluster, npud, "time-slice", CARD, 2)


def test_mixed_cards(cluster, daemon, workdir):
    pro, plain = MACHINES["300i-pro"], MACHINES["300v"]
    chips = (pro.chips[0], plain.chips[2])
    rig = StandIn(workdir, replace(pro, chips=chips, reset_groups=tuple((chip.id,) for chip in chips)))
    npud = daemon(rig, "-use310PMixedInsert")
    cluster.wait_allocatable(1, f"{CARD}-IPro")
    cluster.wait_allocatable(1, f"{CARD}-V")
    cluster.run_pod(example("mixed-cards"))

    assert inside(cluster, "mixed-cards") == ({CHIP}, str(CHIP), "")
    lasts_through_a_restart(cluster, npud, "mixed-cards", f"{CARD}-IPro", 1)


def test_a_soft_share(cluster, daemon, workdir):
    flags = ("-volcanoType=true", "-shareDevCount=100", f"-softShareDevConfigDir={workdir}/shared")
    npud = daemon(StandIn(workdir), *flags)
    cluster.wait_allocatable(800)
    manifest = example("soft-share")
    manifest["spec"]["nodeName"] = NODE  # this and the next line are Volcano's part
    manifest["metadata"]["annotations"] |= {RESOURCE: "Ascend910-5", "predicate-time": "1"}
    cluster.run_pod(manifest)

    assert inside(cluster, "soft-share") == ({5}, "5", "")
    lasts_through_a_restart(cluster, npud, "soft-share", RESOURCE, 800)
    quota = cluster.pod_exec("soft-share", "cat", "/etc/enpu/vcann-rt/npu_info.config").split()
    assert {"physical-npu-id=5", "aicore-quota=25", "memory-quota=8192"} <= set(quota)

    cluster.delete_pod("soft-share")
    wait_until("its files are gone", lambda: not list(cluster.node.path("/etc/enpu").glob("*/*_*")))


def test_an_urgent_pod_preempts_a_time_slice(cluster, daemon, card):
    daemon(card, "-shareDevCount=2")
    cluster.wait_allocatable(2, CARD)
    for name in ("a", "b"):
        cluster.run_pod(pod(name, 1, resource=CARD))

    cluster.run_pod(pod("first", 1, resource=CARD, **urgent(cluster)))

    assert cluster.chips_of("first") == {CHIP}
    assert sorted(map(str, map(cluster.phase, "ab"))) == ["None", "Running"]


def test_an_urgent_pod_preempts_a_vnpu(cluster, daemon, card):
    daemon(card, "-presetVirtualDevice=false")
    cluster.wait_allocatable(8, CORES)
    for name in ("a", "b"):
        cluster.run_pod(pod(name, 4, resource=CORES))
    held = {name: min(cluster.chips_of(name)) for name in "ab"}

    cluster.run_pod(pod("first", 2, resource=CORES, **urgent(cluster)))

    (survivor,) = filter(cluster.phase, "ab")
    (new,) = cluster.chips_of("first")
    assert {vnpu.id: vnpu.template[:5] for vnpu in card.vnpus(CHIP)} == {
        held[survivor]: "vir04",
        new: "vir02",
    }


def test_a_vnpu_is_made_again_for_a_container_that_waits_out_a_reset(cluster, daemon, card):
    npud = daemon(card, "-presetVirtualDevice=false", "-hotReset=0")
    cluster.wait_allocatable(8, CORES)
    cluster.run_pod(working_pod(card, "serve", 2, number=1, resource=CORES, restartPolicy="Always"))
    before = card.vnpus(CHIP)

    card.fault(CHIP)
    cluster.wait_allocatable(0, CORES)
    assert not card.resets()
    crash(card, 1)

    _, after = wait_until("it runs again", lambda: len(runs := read_runs(card)) == 2 and runs)
    (reset,) = card.resets()
    assert after.started_at > reset.up_at
    assert card.vnpus(CHIP) == before
    assert "Traceback" not in npud.log()

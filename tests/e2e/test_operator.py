"""The operator's commands and the metrics, beside a real kubelet."""

from prometheus_client.parser import text_string_to_metric_families

from tests.e2e.harness import holds_for, pod, wait_until
from tests.support.standin import StandIn

PORT = 8082


def health_by_pod(cluster):
    """The health of each chip that /metrics gives to a pod."""
    return {
        (sample.labels["pod_name"], int(sample.labels["id"])): sample.value
        for family in text_string_to_metric_families(cluster.fetch(PORT, "/metrics") or "")
        for sample in family.samples
        if sample.name == "npu_chip_info_health_status" and sample.labels["pod_name"]
    }


def test_why_and_metrics_name_the_pod_that_blocks_a_ring(cluster, daemon, workdir):
    rig = StandIn(workdir, "800-9000")
    npud = daemon(rig, "-hotReset=2", f"--metrics-port={PORT}")
    cluster.wait_allocatable(8)
    cluster.run_pod(pod("train", chips=8))
    rig.fault(3, 0x8C03A000)

    def explained():
        why = npud.npud("why", "Ascend910-3").stdout
        blocked = any(line.startswith("Blocked by") and "default/train" in line for line in why.splitlines())
        health = {("train", chip): chip != 3 for chip in range(8)}
        return "8C03A000" in why and blocked and health_by_pod(cluster) == health

    wait_until("why and the metrics name the pod", explained)
    cluster.restart_kubelet()
    wait_until("they name it after the restart", explained)
    holds_for("they go on naming it", explained, 3)
    assert rig.resets() == []

    cluster.delete_pod("train")
    wait_until("the ring is back", lambda: "is in service" in npud.npud("why", "3").stdout.splitlines()[0])
    assert [reset.chips for reset in rig.resets()] == [(0, 1, 2, 3)]
    assert health_by_pod(cluster) == {}


def test_a_cordon_takes_one_chip_out_and_outlives_a_kill(cluster, daemon, workdir):
    npud = daemon(StandIn(workdir))
    cluster.wait_allocatable(8)
    npud.npud("cordon", "Ascend910-3", "--reason", "slow HBM")
    cluster.wait_allocatable(7)

    npud.kill()
    cluster.wait_allocatable(0)
    npud.start()
    cluster.wait_allocatable(7)
    assert "slow HBM" in npud.npud("why", "3").stdout
    cluster.run_pod(pod("rest", chips=7))
    assert cluster.chips_of("rest") == set(range(8)) - {3}

    npud.npud("uncordon", "3")
    cluster.wait_allocatable(8)

"""The other tests share one cluster, so they can be trusted only if a sweep really undoes a test."""

from tests.e2e.harness import NODE, pod


def test_a_sweep_undoes_a_test(cluster):
    cluster.run_pod(pod("left-behind"))
    cluster.api.create({"kind": "ConfigMap", "metadata": {"name": "left-behind"}})
    cluster.api.patch("Node", NODE, {"metadata": {"labels": {"left": "behind"}}})
    cluster.node.path("/dev/davinci0").unlink()
    cluster.stop("kube-apiserver")

    cluster.sweep()

    assert cluster.api.list("Pod") == []
    assert cluster.api.get("ConfigMap", "left-behind") is None
    assert "left" not in cluster.api.get("Node", NODE)["metadata"]["labels"]
    assert cluster.node.path("/dev/davinci0").is_char_device()
    cluster.run_pod(pod("next", script="echo hello; sleep 999"))
    assert cluster.pod_log("next") == "hello\n"

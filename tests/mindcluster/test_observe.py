"""`--observe` as a real process, beside another plugin's ConfigMap."""

from tests.support import kubeobjects
from tests.support.apiserver import ApiServer


async def test_it_tells_what_it_would_do_and_changes_nothing(site):
    rig = site.install("800i-a2")
    with ApiServer(site.dir / "api") as api:
        api.put("nodes", kubeobjects.node("n1"))
        api.put("configmaps", kubeobjects.device_info("n1"))
        flags = ("--observe", "-hotReset=0", "--evict=blockers", f"--kubeconfig={api.kubeconfig}")
        daemon = site.launch(*flags, env={"NODE_NAME": "n1"})
        await daemon.says("observes 8 chip(s)")

        rig.fault(3)

        await daemon.says("npud would now reset chips 0-7, but it only observes")
        await daemon.says("In huawei.com/Ascend910-Unhealthy, only npud lists Ascend910-3")
        assert await daemon.stop() == 0
        assert {request.verb for request in api.requests} <= {"get", "list", "watch"}
    assert rig.mutations() == rig.resets() == []
    assert site.kubelet.registrations == 0
    assert not (site.state_dir / "journal.jsonl").exists()

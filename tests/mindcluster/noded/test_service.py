import asyncio
import contextlib
import json
import logging

import pytest

from npud.kube import converge
from npud.kube.client import connect
from npud.mindcluster.noded import run_node_info
from tests.support.apiserver import ApiServer, until
from tests.support.bmc import CPU, FAN, MEMORY, ScriptedBmc, page

KEY = "mindx-dl/mindx-dl-nodeinfo-n1"
SEPARATE, PRE_SEPARATE, UNLISTED = (0x2C000031, CPU, 1), (0x01000017, MEMORY, 5), (0x04000007, FAN, 2)


class Node:
    def __init__(self, server, bmc):
        self.server, self.bmc, self._warnings = server, bmc, []

    @contextlib.asynccontextmanager
    async def running(self, ipmitool=None):
        api = await connect(self.server.kubeconfig)
        task = asyncio.create_task(
            run_node_info(
                api, "n1", ipmitool=ipmitool or self.bmc.ipmitool, period_s=0.03, warn=self._warnings.append
            )
        )
        try:
            yield
        finally:
            ended = task.done()
            task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await task
            await api.close()
        assert not ended

    def warnings(self, words):
        return [warning for warning in self._warnings if words in warning]

    def status(self):
        stored = self.server.get("configmaps", KEY)
        return stored and json.loads(stored["data"]["NodeInfo"])["NodeInfo"]["NodeStatus"]

    def annotations(self):
        return self.server.get("nodes", "n1")["metadata"].get("annotations")

    def configure(self, **lists):
        meta = {"name": "mindx-dl-node-fault-config", "namespace": "mindx-dl"}
        data = {"NodeDConfiguration.json": json.dumps({"FaultTypeCode": lists})}
        self.server.put("configmaps", {"metadata": meta, "data": data})

    async def becomes(self, status):
        await until(lambda: self.status() == status)

    async def polled(self, times=4):
        goal = self.bmc.polls() + times
        await until(lambda: self.bmc.polls() >= goal)


@pytest.fixture
def node(tmp_path):
    with ApiServer(tmp_path / "api") as server:
        server.put("nodes", {"metadata": {"name": "n1"}})
        yield Node(server, ScriptedBmc(tmp_path / "bmc", serial="SN-1"))


async def test_an_alarm_appears_outlasts_bad_pages_and_goes(node):
    node.bmc.set_alarms(PRE_SEPARATE, SEPARATE)
    async with node.running():
        await node.becomes("UnHealthy")
        assert node.server.get("configmaps", KEY)["metadata"]["labels"] == {"mx-consumer-cim": "true"}
        assert await until(node.annotations) == {"product-serial-number": "SN-1"}
        requests = len(node.server.requests)
        await node.polled()
        for reply, completion_code in [(page(2, SEPARATE)[:-3], 0), (b"", 0), (b"", 0xC3), (b"", 0xC1)]:
            node.bmc.set_page(1, reply, completion_code)
            await node.polled()
        assert len(node.server.requests) == requests
        assert len(node.warnings("Cannot read BMC alarms")) == len(node.warnings("2C000031 on CPU 1")) == 1
        node.bmc.set_alarms(PRE_SEPARATE)
        await node.becomes("PreSeparate")
        node.bmc.set_alarms(UNLISTED)
        await node.becomes(None)


async def test_a_restart_clears_nothing_until_the_bmc_and_the_levels_are_read(node):
    node.configure(SeparateFaultCodes=["04000007"])
    node.bmc.set_alarms(UNLISTED)
    async with node.running():
        await node.becomes("UnHealthy")
    node.bmc.set_page(0, completion_code=0xC0)
    node.server.fail(503, verb="list", count=2)
    async with node.running():
        await node.polled()
        node.bmc.set_alarms(UNLISTED)
        await until(lambda: len(node.server.seen("update")) == 2)
    assert node.status() == "UnHealthy" and not node.server.seen("delete")
    node.bmc.set_alarms()
    async with node.running():
        await node.becomes(None)


async def test_levels_follow_the_config_map_and_survive_a_bad_or_deleted_one(node):
    node.bmc.set_alarms(SEPARATE)
    async with node.running():
        await node.becomes("UnHealthy")
        node.configure(PreSeparateFaultCodes=["2c000031"])
        await node.becomes("PreSeparate")
        node.configure(SeparateFaultCodes=["2C000031", "oops"])
        await until(lambda: node.warnings("'oops'"))
        node.server.remove("configmaps", "mindx-dl/mindx-dl-node-fault-config")
        await node.polled()
        assert node.status() == "PreSeparate"


async def test_a_narrow_role_gets_healthy_written_and_the_shipped_levels(node):
    node.server.allow_only({"configmaps": "create update", "nodes/status": "patch"})
    node.bmc.set_alarms(SEPARATE)
    async with node.running():
        for _ in range(2):
            node.bmc.set_alarms(SEPARATE)
            await node.becomes("UnHealthy")
            node.bmc.set_alarms()
            await node.becomes("Healthy")
        await until(node.annotations)
    assert len(node.server.seen("delete")) == len(node.warnings("do not follow")) == 1


async def test_each_forbidden_call_turns_off_with_one_message(node, monkeypatch):
    monkeypatch.setattr(converge, "FORBIDDEN_RECHECKS_S", ())
    node.server.allow_only({"pods": "get"})
    node.bmc.set_alarms(SEPARATE)
    async with node.running():
        await until(lambda: len(node.warnings("forbidden")) == 3)
        requests = len(node.server.requests)
        node.bmc.set_alarms(PRE_SEPARATE)
        await until(lambda: node.warnings("01000017"))
        await node.polled()
    assert len(node.server.requests) == requests and len(node.warnings("forbidden")) == 3


async def test_a_refusal_by_a_starting_server_is_not_final(node, monkeypatch):
    monkeypatch.setattr(converge, "FORBIDDEN_RECHECKS_S", (0.05,) * 1000)
    node.server.allow_only({"pods": "get"})
    async with node.running():
        await until(lambda: len(node.warnings("forbidden")) == 3)
        node.configure(SeparateFaultCodes=["04000007"])
        node.bmc.set_alarms(UNLISTED)
        node.server.allow_only(None)
        await node.becomes("UnHealthy")
        await until(node.annotations)
        node.bmc.set_alarms()
        await node.becomes(None)


async def test_it_converges_after_an_outage(node):
    node.bmc.set_alarms(SEPARATE)
    async with node.running():
        await node.becomes("UnHealthy")
        await asyncio.to_thread(node.server.stop)
        node.bmc.set_alarms(PRE_SEPARATE)
        await until(lambda: node.warnings("01000017"))
        await node.polled()
        await asyncio.to_thread(node.server.start)
        await node.becomes("PreSeparate")


async def test_a_missing_namespace_is_named(node):
    node.server.fail(404, verb="create")
    node.bmc.set_alarms(SEPARATE)
    async with node.running():
        await until(lambda: node.warnings("namespace mindx-dl exists"))
        node.bmc.set_alarms(PRE_SEPARATE)
        await node.becomes("PreSeparate")


@pytest.mark.parametrize("missing", [True, False], ids=["missing", "foreign"])
async def test_without_a_huawei_bmc_there_is_one_log_line_and_no_request(node, caplog, tmp_path, missing):
    caplog.set_level(logging.INFO, "npud.mindcluster.noded")
    node.bmc.set_page(0, completion_code=0xC1)
    async with node.running([str(tmp_path / "absent")] if missing else None):
        await until(lambda: caplog.messages)
        await asyncio.sleep(0.2)
    assert [message[:18] for message in caplog.messages] == ["BMC alarms are off"]
    assert node.server.requests == []

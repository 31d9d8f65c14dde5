"""Puts the controller together and runs it until a signal."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import secrets
import signal
import socket
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

from npud.controller import web
from npud.controller.cluster import Cluster
from npud.controller.context import Context
from npud.controller.extender import Extender
from npud.controller.nodes import NodeKeeper
from npud.controller.preemptor import Preemptor
from npud.controller.publisher import Publisher
from npud.controller.records import Records
from npud.controller.reporter import Reporter
from npud.controller.rescheduler import Rescheduler
from npud.controller.settings import Settings
from npud.controller.status import STATUS_NAME, read_status
from npud.controller.streams import Subscribers, grpc_server
from npud.controller.work import Work
from npud.errors import UserError
from npud.kube.client import Api, Forbidden, NotFound, connect, path_of
from npud.kube.events import Events
from npud.kube.lease import Lease

log = logging.getLogger(__name__)

NAME = "npud-controller"
Task = Callable[[], Coroutine[Any, Any, object]]


class Controller:
    def __init__(self, api: Api, settings: Settings) -> None:
        # The suffix tells a restarted container from the one that held the lease.
        identity = f"{os.environ.get('POD_NAME') or socket.gethostname()}_{secrets.token_hex(3)}"
        self._resumed = False
        self._lease = Lease(
            api,
            settings.namespace,
            NAME,
            identity,
            duration_s=settings.lease_s,
            on_change=self._lease_changed,
        )
        self._takeover: Work[str] = Work("taking over as", self._take_over, width=1)
        self._context = Context(
            api=api,
            settings=settings,
            cluster=Cluster(api, settings),
            events=Events(api, component=NAME, instance=identity, per_minute=600, burst=200, capacity=2000),
            identity=identity,
            leads=lambda: self._resumed and self._lease.held,
        )
        self._context.cluster.on_sync.append(lambda: self._takeover.mark(identity))

    def _lease_changed(self, held: bool) -> None:
        self._resumed = False
        log.info("%s is now %s.", self._context.identity, "active" if held else "on standby")
        self._takeover.mark(self._context.identity)

    async def _take_over(self, _: str) -> None:
        context = self._context
        if self._lease.held and context.cluster.synced and not self._resumed:
            with contextlib.suppress(NotFound, ValueError):
                path = path_of("configmaps", context.settings.namespace, STATUS_NAME)
                status = read_status(await context.api.get(path))
                context.cluster.brake.restore(status.braking_for, status.updated_s)
            self._resumed = True
        context.resume()

    async def run(self, stop: asyncio.Event) -> None:
        context, settings = self._context, self._context.settings
        records, nodes, subscribers = Records(context), NodeKeeper(context), Subscribers()
        rescheduler = Rescheduler(context, records, nodes)
        reporter = Reporter(context, records, rescheduler.jobs, subscribers)
        publisher = Publisher(context, records) if settings.rank_tables else None
        tasks: list[Task] = [stop.wait, self._lead, self._takeover.run, context.events.run, reporter.run]
        tasks += [nodes.work.run, rescheduler.work.run, *([publisher.work.run] if publisher else [])]
        async with contextlib.AsyncExitStack() as stack:
            if settings.preemption:
                preemptor = Preemptor(context)
                tasks.append(preemptor.work.run)
                verbs = web.scheduling(Extender(context, preemptor))
                await stack.enter_async_context(
                    web.serving(verbs, settings.address, settings.extender_port, "--extender-port")
                )
            if settings.http_port:
                probes = web.probes(context, reporter)
                await stack.enter_async_context(
                    web.serving(probes, settings.address, settings.http_port, "--http-port")
                )
            if settings.grpc_port:
                server = grpc_server(context, publisher, subscribers)
                await server.start()
                stack.push_async_callback(server.stop, None)
            stack.push_async_callback(self._lease.release)
            log.info("%s is reading the cluster.", context.identity)
            await _until_first_ends([*tasks, *(watch.run for watch in context.cluster.watches)])

    async def _lead(self) -> None:
        # A replica that could not act yet must not keep the lease from one that can.
        for watch in self._context.cluster.watches:
            await watch.wait_synced()
        log.info("%s has read the cluster and is on standby.", self._context.identity)
        await self._lease.run()


async def _until_first_ends(functions: list[Task]) -> None:
    tasks = [asyncio.create_task(function(), name=function.__qualname__) for function in functions]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def run(kubeconfig: Path | None, settings: Settings) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    if (api := await connect(kubeconfig)) is None:
        raise UserError(
            "the controller has no Kubernetes credentials. Run it in a pod, or give --kubeconfig."
        )
    try:
        await Controller(api, settings).run(stop)
    except Forbidden as error:
        raise UserError(f"{error}. Give the controller the roles of the Helm chart.") from error
    finally:
        await api.close()

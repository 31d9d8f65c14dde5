"""One real cluster for the whole run, started by the first test that asks for it and swept between tests."""

import itertools
import platform
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest

from tests.e2e.harness import Cluster, Daemon, Process, components
from tests.e2e.harness.image import IMAGE, build_bundle
from tests.e2e.harness.programs import prometheus

LOG_TAIL = 12_000


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    # Installing programs, building the image and waiting for the cluster's lock are not the test's time.
    for item in items:
        if Path(__file__).parent in item.path.parents and not item.get_closest_marker("timeout"):
            item.add_marker(pytest.mark.timeout(300, func_only=True))
    # Those that need no cluster run while the image is built, and while the cluster's lock is free.
    items.sort(key=lambda item: "_shared_cluster" in item.fixturenames)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.when == "call" and "cluster" in item.funcargs:
        cluster = item.funcargs["cluster"]
        for process in item.funcargs.get("_processes", []):
            report.sections.append((process.log_path.name, process.log()[-LOG_TAIL:]))
        for log in sorted(cluster.node.path("/var/log/pods").glob("*/*/*.log")):
            if text := log.read_text(errors="replace"):
                report.sections.append((f"pod {log.parent.parent.name}", text[-LOG_TAIL:]))
        state = cluster.kubectl("get", "pods,events", "-A", "--request-timeout=5s", check=False)
        report.sections.append(("pods and events", state[-LOG_TAIL:]))
    return report


@pytest.fixture(scope="session")
def _x86_64():
    if platform.machine() != "x86_64":
        reason = "THE END-TO-END TESTS DID NOT RUN: their kubelet is packaged for x86-64 alone"
        warnings.warn(reason, stacklevel=1)
        pytest.skip(reason)


@pytest.fixture(scope="session", autouse=True)
def _preparations(request):
    """Starts the slow work that the chosen tests need. Maps a fixture's name to the future of its part."""
    wanted = {name for item in request.session.items for name in item.fixturenames}
    with tempfile.TemporaryDirectory(prefix="npud-bundle-") as directory, ThreadPoolExecutor() as pool:
        jobs = {
            "bundle": lambda: build_bundle(Path(directory)),
            "cluster": components.install,
            "start_prometheus": prometheus,
        }
        possible = wanted if platform.machine() == "x86_64" else ()
        yield {name: pool.submit(job) for name, job in jobs.items() if name in possible}


@pytest.fixture(scope="session")
def _shared_cluster(_x86_64, _preparations):
    wait(_preparations.values())
    with Cluster.running() as cluster:
        yield cluster, itertools.count()


@pytest.fixture
def cluster(_shared_cluster):
    cluster, uses = _shared_cluster
    if next(uses):
        cluster.sweep()
    return cluster


@pytest.fixture
def workdir(cluster):
    """A directory with the same path here and on the node, short enough for unix sockets."""
    return Path(tempfile.mkdtemp(prefix="t", dir=cluster.dir))


@pytest.fixture
def _processes(cluster):
    processes = []
    yield processes
    for process in processes:
        process.kill()


@pytest.fixture
def spawn(cluster, workdir, _processes):
    """`spawn(NPUD, "controller")` starts a program on the node, for the length of the test."""

    def start(*argv, env=None):
        log = workdir / f"{Path(argv[0]).name}-{len(_processes)}.log"
        _processes.append(Process(cluster.node, log, argv, env).start())
        return _processes[-1]

    return start


@pytest.fixture
def daemon(cluster, workdir, _processes):
    """`daemon(rig, "-hotReset=0")` starts `npud run` on the node, for the length of the test."""

    def start(rig, *flags, env=None, state_dir=None):
        log = workdir / f"daemon-{len(_processes)}.log"
        _processes.append(Daemon(cluster.node, log, state_dir or workdir / "state", rig, flags, env).start())
        return _processes[-1]

    return start


@pytest.fixture(scope="session")
def bundle(_x86_64, _preparations):
    """The offline bundle, built from the working tree and unpacked."""
    return _preparations["bundle"].result()


@pytest.fixture(scope="session")
def image(bundle, _shared_cluster):
    """The name of the image built from deploy/Dockerfile, which the node then has."""
    cluster, _ = _shared_cluster
    cluster.import_image(bundle / "image.tar")
    return IMAGE


@pytest.fixture
def report(capsys):
    """Shows a figure beside the test's name. Figures are for reading: no test passes or fails by speed."""

    def show(text):
        with capsys.disabled():
            print(f"\n    {text}", end=" ")

    return show

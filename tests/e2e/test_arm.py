"""The ctypes binding on aarch64, where most Ascend servers run: Debian's arm64 Python under qemu-user."""

import json
import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import pytest

from tests.e2e.harness.programs import CACHE, from_debian, locked, run
from tests.support.standin.build import SOURCES
from tests.support.standin.layouts import layout_program

REPOSITORY = Path(__file__).parents[2]
COMPILER = "aarch64-linux-gnu-gcc"
# All that start no second Python, which would need binfmt_misc.
BACKEND_TESTS = [
    *(f"test_{name}.py" for name in ("identity", "health", "events", "telemetry", "vnpus", "reset")),
    "test_standin.py::test_the_event_filter_arrives_whole",
]


@pytest.fixture(scope="module")
def root():
    """An arm64 file system with Python in it."""
    from_debian(
        {
            "qemu-aarch64": "qemu-user",
            COMPILER: "gcc-aarch64-linux-gnu",
            "/usr/aarch64-linux-gnu/include/stdio.h": "libc6-dev-arm64-cross",
        }
    )
    path = CACHE / "python-arm64"
    with locked(CACHE / "python-arm64.lock"):
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                unpack_python(Path(scratch)).rename(path)
    return path


def unpack_python(scratch):
    """apt gets a state of its own, so the host's stays as it is."""
    for directory in ("lists/partial", "archives/partial"):
        (scratch / directory).mkdir(parents=True)
    (scratch / "status").touch()
    options = {
        "APT::Architecture": "arm64",
        "APT::Architectures": "arm64",
        "Dir::State": scratch,
        "Dir::State::status": scratch / "status",
        "Dir::Cache": scratch,
    }
    apt = ["apt-get", "-qy", *(f"-o{name}={value}" for name, value in options.items())]
    # One unreachable source fails the update, yet the others may be enough.
    subprocess.run([*apt, "update"], capture_output=True)
    run(*apt, "install", "--download-only", "--no-install-recommends", "python3-minimal", "libpython3-stdlib")
    unpacked = scratch / "root"
    for package in (scratch / "archives").glob("*.deb"):
        run("dpkg-deb", "--extract", package, unpacked)
    if not (unpacked / "lib").exists():  # releases with a merged /usr
        (unpacked / "lib").symlink_to("usr/lib")
    return unpacked


def arm_python(root, *arguments, **env):
    # pytest is pure Python, so this environment's copy serves.
    search = [REPOSITORY, REPOSITORY / "hal", sysconfig.get_path("purelib")]
    env |= {"PYTHONHOME": str(root / "usr"), "PYTHONPATH": os.pathsep.join(map(str, search))}
    command = ["qemu-aarch64", "-L", root, root / "usr/bin/python3", "-S", *arguments]
    done = subprocess.run(command, env=os.environ | env, cwd=REPOSITORY, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_struct_layouts_match_the_arm_compilers(root, tmp_path):
    program = tmp_path / "layouts"
    command = [COMPILER, "-static", "-I", SOURCES, "-xc", "-", "-o", program]
    subprocess.run(command, input=layout_program(), text=True, check=True)
    compiled = json.loads(subprocess.check_output(["qemu-aarch64", program]))
    script = (
        "import json, os; from tests.support.standin.layouts import ctypes_layouts;"
        "print(json.dumps([os.uname().machine, ctypes_layouts()]))"
    )
    assert json.loads(arm_python(root, "-c", script)) == ["aarch64", compiled]


def test_the_backend_and_the_by_value_event_filter_work_on_arm(root, tmp_path):
    (tmp_path / "cc").symlink_to(shutil.which(COMPILER))
    tests = REPOSITORY / "tests/hal/dcmi"
    output = arm_python(
        root,
        *("-m", "pytest", "-q", "-pno:cacheprovider", "--assert=plain", f"--confcutdir={tests}"),
        *(f"{tests}/{name}" for name in BACKEND_TESTS),
        PATH=f"{tmp_path}:{os.environ['PATH']}",
        TMPDIR=str(tmp_path),  # keeps the arm build of the stand-in out of the host's cache
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
    )
    assert re.search(r"\d+ passed", output)
    (library,) = tmp_path.glob("npud-standin-*/*.so")
    assert "AArch64" in subprocess.check_output(["aarch64-linux-gnu-readelf", "-h", library], text=True)

import subprocess
import sys
from pathlib import Path

import pytest

from npuhal.errors import NoDriver
from npuhal.model import BackendName
from npuhal.workers import spec
from npuhal.workers.spec import BackendSpec, find_backend


@pytest.fixture(autouse=True)
def host(tmp_path, monkeypatch):
    """A host with no driver, even if the real one has."""
    monkeypatch.setattr(spec, "_LIBRARY_PLACES", (tmp_path / "usual",))
    monkeypatch.setattr(spec, "_PROGRAM_PLACES", ())
    monkeypatch.setattr(spec, "_DRIVER_LIB64", tmp_path / "none/lib64")
    monkeypatch.setenv("LD_LIBRARY_PATH", f":{tmp_path}/chosen")
    monkeypatch.setenv("PATH", f"{tmp_path}/bin")
    monkeypatch.chdir(tmp_path)


def install(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o755)
    return path


def test_the_search_order(tmp_path):
    install(tmp_path / "libdcmi.so")  # the working directory is never searched
    with pytest.raises(NoDriver, match=r"libdcmi\.so.*npu-smi.*--backend=fake"):
        find_backend(None)
    program = install(tmp_path / "bin/npu-smi")
    assert find_backend(None) == BackendSpec(BackendName.NPU_SMI, program)
    with pytest.raises(NoDriver):
        find_backend(BackendName.DCMI)
    for place in ("usual", "chosen"):
        library = install(tmp_path / place / "libdcmi.so")
        assert find_backend(None) == BackendSpec(BackendName.DCMI, library)
    assert find_backend(BackendName.NPU_SMI).path == program


def test_workers_can_load_the_drivers_other_libraries(tmp_path):
    library = install(tmp_path / "lib64/driver/libdcmi.so")
    (tmp_path / "lib64/common").mkdir()
    search = BackendSpec(BackendName.DCMI, library).environment()["LD_LIBRARY_PATH"].split(":")
    assert search == [str(tmp_path / each) for each in ("chosen", "lib64", "lib64/common", "lib64/driver")]


def test_a_worker_imports_nothing_heavy():
    program = "import sys, npuhal.workers.child, npuhal.dcmi.backend; print(*sys.modules)"
    root = Path(spec.__file__).parents[2]
    modules = subprocess.check_output([sys.executable, "-S", "-c", program], cwd=root, text=True).split()
    assert {"asyncio", "socket", "logging", "subprocess", "npud"}.isdisjoint(modules)

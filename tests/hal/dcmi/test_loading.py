import subprocess
import sys

import pytest

from npuhal.dcmi.backend import DcmiBackend
from npuhal.errors import NoDriver, NotPermitted, NotReady, Unsupported


def compile_library(path, source, *flags):
    path.parent.mkdir(exist_ok=True)
    command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-o", path, "-xc", "-", "-xnone", *flags]
    subprocess.run(command, input=source, text=True, check=True)


@pytest.mark.parametrize("content", [None, b"", b"not a library" * 20])
def test_a_file_that_cannot_be_loaded_is_no_driver(tmp_path, content):
    library = tmp_path / "libdcmi.so"
    if content is not None:
        library.write_bytes(content)
    with pytest.raises(NoDriver, match=f"cannot load the DCMI library {library}"):
        DcmiBackend(library)


def test_some_other_library_is_no_driver(host):
    with pytest.raises(NoDriver, match="not a DCMI library"):
        host(without=("dcmi_init", "dcmiv2_init"))


def test_a_release_too_old_for_the_chips_is_no_driver(host):
    _, backend = host("350", without=("dcmiv2_init",))
    with pytest.raises(NoDriver, match="does not support this host's chips"):
        backend.chip_ids()


def test_the_drivers_other_libraries_are_found_beside_it_or_named(tmp_path):
    dependency, library = tmp_path / "common/libtest_sec.so", tmp_path / "driver/libdcmi.so"
    compile_library(dependency, "int answer(void) { return -8002; }")
    compile_library(library, "int answer(void); int dcmi_init(void) { return answer(); }", dependency)
    hidden = dependency.rename(tmp_path / "hidden")
    with pytest.raises(NoDriver, match=r"libtest_sec\.so"):
        DcmiBackend(library)
    hidden.rename(dependency)
    with pytest.raises(NotPermitted):
        DcmiBackend(library).chip_ids()


def test_a_loading_driver_is_waited_for_in_the_same_process(host):
    rig, backend = host()
    rig.loading()
    with pytest.raises(NotReady, match="may still be loading"):
        backend.chip_ids()
    rig.loading(False)
    assert backend.chip_ids() == (tuple(range(8)), 0)


def test_a_driver_that_lists_no_card_yet_is_not_ready(host):
    rig, backend = host("200i-a2")
    rig.absent(0)
    with pytest.raises(NotReady, match="lists no cards"):
        backend.chip_ids()


def test_a_missing_symbol_costs_only_its_own_call(host):
    _, backend = host(without=("dcmi_get_device_resource_info", "dcmi_get_driver_version"))
    with pytest.raises(Unsupported, match="dcmi_get_device_resource_info on chip 0"):
        backend.processes(0)
    assert backend.versions() == ("", "25.2.0")
    assert backend.booted(0)


def test_the_backend_imports_little():
    script = "import sys, npuhal.dcmi.backend; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "ctypes" in modules
    assert not {"asyncio", "subprocess", "logging", "socket", "npuhal.products", "npud"} & set(modules)

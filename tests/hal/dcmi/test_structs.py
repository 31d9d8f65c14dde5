import json
import subprocess

from tests.support.standin.build import SOURCES
from tests.support.standin.layouts import ctypes_layouts, layout_program


def test_every_field_lies_where_the_c_compiler_puts_it(tmp_path):
    program = tmp_path / "layouts"
    subprocess.run(
        ["cc", "-I", SOURCES, "-xc", "-", "-o", program], input=layout_program(), text=True, check=True
    )
    compiled = json.loads(subprocess.check_output([program]))
    assert compiled["event.fault"] == [8, 352]
    assert ctypes_layouts() == compiled

"""Struct layouts, as ctypes and as a C compiler see them. `ctypes_layouts` runs under any Python."""

import ctypes
import re

from npuhal.dcmi import structs


def ctypes_layouts() -> dict[str, list[int]]:
    """Offset and size of each field, and alignment and size of each struct, under the C names."""
    layouts = {}
    for name, struct in vars(structs).items():
        if isinstance(struct, type) and hasattr(struct, "_fields_"):
            c_name = re.sub("(?<!^)(?=[A-Z])", "_", name).lower()
            layouts[c_name] = [ctypes.alignment(struct), ctypes.sizeof(struct)]
            for field, _ in struct._fields_:
                layouts[f"{c_name}.{field}"] = [getattr(struct, field).offset, getattr(struct, field).size]
    return layouts


def layout_program() -> str:
    """C source that prints the same as JSON, from the stand-in's header."""
    lines = []
    for key in ctypes_layouts():
        name, _, field = key.partition(".")
        if field:
            figures = f"offsetof(struct {name}, {field}), sizeof(((struct {name} *)0)->{field})"
        else:
            figures = f"_Alignof(struct {name}), sizeof(struct {name})"
        lines.append(rf'printf("{"," if lines else "{"}\"{key}\": [%zu, %zu]", {figures});')
    includes = '#include <stddef.h>\n#include <stdio.h>\n#include "dcmi.h"\n'
    return includes + "int main(void) {\n" + "\n".join(lines) + '\nputs("}");\n}\n'

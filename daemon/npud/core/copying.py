"""`dataclasses.replace` at a fifth of the cost, for the core's own classes: no slots, no `__post_init__`."""

from __future__ import annotations

from typing import TYPE_CHECKING

__all__ = ["replace"]

if TYPE_CHECKING:
    from dataclasses import replace
else:

    def replace(value, /, **changes):
        copy, members = object.__new__(type(value)), value.__dict__ | changes
        if len(members) != len(value.__dict__):
            raise TypeError(f"{type(value).__name__} has no {', '.join(members.keys() - value.__dict__)}")
        object.__setattr__(copy, "__dict__", members)
        return copy

"""How much of a fake chip can be split off."""

from __future__ import annotations

from collections.abc import Sequence

from npuhal.errors import HalError, Unsupported
from npuhal.model import Chip, Vnpu
from npuhal.products import model_of


def check_room(chip: Chip, existing: Sequence[Vnpu], template: str, vnpu_id: int) -> None:
    """Raises unless the driver would create that vNPU beside the others."""
    model = model_of(chip)
    templates = {known.name: known for known in model.templates}
    if not templates:
        raise Unsupported(f"chip {chip.id} cannot be split: the {model.product} has no vNPUs")
    if chip.smp:
        raise Unsupported(f"chip {chip.id} cannot be split: it is in SMP mode, and vNPUs need AMP mode")
    if template not in templates:
        raise HalError(f"chip {chip.id} has no template {template!r}. It has {', '.join(templates)}.")
    if any(vnpu.id == vnpu_id for vnpu in existing):
        raise HalError(f"chip {chip.id} already has vNPU {vnpu_id}")
    wanted, held = templates[template], [templates[vnpu.template] for vnpu in existing]
    for resource, needed, left in (
        ("AI cores", wanted.ai_cores, model.ai_cores - sum(other.ai_cores for other in held)),
        ("AI CPUs", wanted.ai_cpus, model.ai_cpus - sum(other.ai_cpus for other in held)),
    ):
        if needed > left:
            raise HalError(f"chip {chip.id} has {left} {resource} left, and {template} needs {needed}")
    media = [other.media for other in (*held, wanted) if other.media is not False]
    if True in media and len(media) > 1:
        raise HalError(f"chip {chip.id} has too few media engines left for {template}")

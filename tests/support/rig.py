"""One way to play the hardware's part in a test, whichever backend looks at it. Chips go by physical id."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Protocol

from npuhal.fake.controls import Controls
from npuhal.fake.machines import DEFAULT_MACHINE, MACHINES, Machine
from npuhal.fake.state import ResetRecord
from npuhal.fake.store import Store
from npuhal.model import BackendName, Vnpu
from npuhal.workers.spec import BackendSpec

__all__ = ["FakeRig", "ResetRecord", "Rig", "machine_for", "make_rig"]


class Rig(Protocol):
    """Built as `X(directory, machine="800i-a2", *, reset_s=0.1, boot_s=0.2)`."""

    machine: Machine
    env: dict[str, str]  # extra environment that lets a process find the hardware
    spec: BackendSpec
    flags: list[str]  # extra flags for `npud run`

    def fault(
        self,
        chip: int,
        code: int = 0x8C03A000,
        *,
        severity: int = 3,
        event: bool = True,
        curable: bool = True,
    ) -> None:
        """Raise a fault. A reset ends it only if it is `curable`."""

    def clear(self, chip: int, code: int | None = None, *, event: bool = True) -> None:
        """End one fault, or all of the chip's."""

    def one_off(self, chip: int, code: int) -> None:
        """Send an event that leaves no code behind."""

    def add_process(self, chip: int, pid: int) -> None: ...

    def remove_process(self, chip: int, pid: int) -> None: ...

    def hang(self, chip: int, on: bool = True) -> None:
        """Calls that message the chip block until this is turned off."""

    def drop(self, chip: int, on: bool = True) -> None:
        """The chip falls off the bus."""

    def set_network(self, chip: int, healthy: bool) -> None: ...

    def fail_resets(self, count: int) -> None:
        """The next `count` reset calls fail, and take nothing down."""

    def refuse_busy(self, on: bool) -> None:
        """Off: the driver resets even under a process."""

    def add_vnpu(self, chip: int, template: str, vnpu_id: int) -> None: ...

    def vnpus(self, chip: int) -> tuple[Vnpu, ...]: ...

    def down(self) -> set[int]:
        """The chips that are off the bus or booting now."""

    def resets(self) -> list[ResetRecord]:
        """The resets that took chips down, oldest first."""


def machine_for(machine: Machine | str, reset_s: float, boot_s: float) -> Machine:
    return replace(MACHINES[machine] if isinstance(machine, str) else machine, reset_s=reset_s, boot_s=boot_s)


class FakeRig(Controls):
    """With `directory` as the state directory, `npud fake` reaches it too."""

    def __init__(
        self, directory: Path, machine: Machine | str = DEFAULT_MACHINE, *, reset_s=0.1, boot_s=0.2
    ) -> None:
        home = directory / "fake"
        Store(home).install(machine_for(machine, reset_s, boot_s))
        super().__init__(home)
        self.env: dict[str, str] = {}
        self.spec = BackendSpec(BackendName.FAKE, home)
        self.flags = ["--backend=fake", f"--machine={home}"]


def make_rig(
    backend_name: str, directory: Path, machine: Machine | str = DEFAULT_MACHINE, **times: float
) -> Rig:
    match BackendName(backend_name):
        case BackendName.DCMI:
            from tests.support.standin import StandIn

            return StandIn(directory, machine, **times)
        case BackendName.NPU_SMI:
            from tests.support.smi import SmiRig

            return SmiRig(directory, machine, **times)
        case BackendName.FAKE:
            return FakeRig(directory, machine, **times)

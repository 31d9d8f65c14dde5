"""Whether this process is what the driver calls privileged."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from npud.doctor.findings import Finding, Verdict

_NEEDED_CAPABILITIES = (1 << 38) - 1  # the driver tests 0 to 37, not only CAP_SYS_ADMIN
# The kernel gives its initial namespaces fixed inode numbers.
_HOST_USER_NAMESPACE = 0xEFFFFFFD
_HOST_PID_NAMESPACE = 0xEFFFFFFC


@dataclass(frozen=True, kw_only=True)
class Privileges:
    user: int
    capabilities: int
    host_users: bool
    host_pids: bool


def own_privileges() -> Privileges:
    try:
        effective = re.search(r"^CapEff:\s*(\w+)", Path("/proc/self/status").read_text(), re.MULTILINE)
    except OSError:
        effective = None
    return Privileges(
        user=os.geteuid(),
        capabilities=int(effective[1], 16) if effective else 0,
        host_users=_in_namespace("user", _HOST_USER_NAMESPACE),
        host_pids=_in_namespace("pid", _HOST_PID_NAMESPACE),
    )


def check_privileges(have: Privileges) -> Finding:
    refused = "so the driver refuses resets and hides other containers' processes"
    if have.user != 0:
        summary = f"running as user {have.user}, {refused}"
        return Finding("privileges", Verdict.FAIL, summary, "Run as root: use sudo, or set runAsUser: 0.")
    if not have.host_users:
        return Finding("privileges", Verdict.FAIL, f"in a user namespace, {refused}", "Set hostUsers: true.")
    if missing := (_NEEDED_CAPABILITIES & ~have.capabilities).bit_count():
        summary = f"lacking {missing} of capabilities 0 to 37, {refused}"
        return Finding("privileges", Verdict.FAIL, summary, "Set securityContext.privileged: true.")
    if not have.host_pids:
        summary = "the host's processes are hidden, so one that blocks a reset cannot be named"
        return Finding("privileges", Verdict.WARN, summary, "Set hostPID: true.")
    return Finding("privileges", Verdict.OK, "root, with every capability and the host's process ids")


def _in_namespace(kind: str, inode: int) -> bool:
    try:
        return os.stat(f"/proc/self/ns/{kind}").st_ino == inode
    except FileNotFoundError:
        return True  # a kernel without such namespaces
    except OSError:
        return False

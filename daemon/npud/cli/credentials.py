"""Credentials for the commands that an operator may run from a workstation."""

from __future__ import annotations

import os
from pathlib import Path

from npud.kube.client import has_credentials


def operator_kubeconfig(given: Path | None) -> Path | None:
    """kubectl's file, unless one is given or this is a pod."""
    if has_credentials(given):
        return given
    usual = os.environ.get("KUBECONFIG", "").partition(os.pathsep)[0] or os.path.expanduser("~/.kube/config")
    return Path(usual) if os.path.isfile(usual) else None

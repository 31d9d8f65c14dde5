"""Builds deploy/Dockerfile with no Docker engine and no image registry."""

import os
import shutil
import ssl
from pathlib import Path

from npud import __version__
from tests.e2e.harness.programs import CACHE, from_debian, helm, locked, run
from tests.support.deploy import REPOSITORY

IMAGE = f"localhost/npud:{__version__}"
BASE = "localhost/npud-base:bookworm"


def _builder_env():
    """Points buildah at a store of our own, where each layer is cached by its content."""
    from_debian({"buildah": "buildah", "debootstrap": "debootstrap"})
    nested = run("stat", "--file-system", "--format=%T", CACHE).strip() == "overlayfs"
    storage = CACHE / "storage.conf"
    storage.write_text(
        f'[storage]\ndriver = "{"vfs" if nested else "overlay"}"\n'
        f'graphroot = "{CACHE}/images"\nrunroot = "{CACHE}/images-run"\n'
    )
    return os.environ | {"CONTAINERS_STORAGE_CONF": str(storage), "BUILDAH_ISOLATION": "chroot"}


def _ensure_base(env):
    """Stands in for the public Python image: the same Debian release, with Debian's Python."""
    if BASE in run("buildah", "images", "--format={{.Name}}:{{.Tag}}", env=env).split():
        return
    root = CACHE / "debian-amd64"
    if not root.exists():
        partial = root.with_suffix(".partial")
        run("rm", "-rf", "--one-file-system", partial)
        run("debootstrap", "--variant=minbase", "--include=python3-venv,ca-certificates", "bookworm", partial)
        partial.rename(root)
    # Behind a proxy or a mirror, the build must trust what this machine trusts.
    shutil.copy(ssl.get_default_verify_paths().cafile, root / "etc/ssl/machine.crt")
    (root / "etc/pip.conf").write_text("[global]\ncert = /etc/ssl/machine.crt\n")
    for package in root.glob("var/cache/apt/archives/*.deb"):
        package.unlink()
    container = run("buildah", "from", "scratch", env=env).strip()
    run("buildah", "add", container, root, "/", env=env)
    run("buildah", "commit", "--rm", container, BASE, env=env)


def build_bundle(directory):
    """Runs deploy/bundle.sh for this machine, and returns the bundle's path."""
    with locked(CACHE / "images.lock"):
        env = _builder_env()
        _ensure_base(env)
        env |= {"BASE": BASE, "BUILDER": "buildah", "PATH": f"{helm().parent}:{env['PATH']}"}
        return Path(run(REPOSITORY / "deploy/bundle.sh", "amd64", directory, env=env).splitlines()[-1])

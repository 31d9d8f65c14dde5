"""Builds deploy/Dockerfile with no Docker engine and no image registry."""

import os
import ssl
import tempfile
from pathlib import Path

from npud import __version__
from tests.e2e.harness.programs import CACHE, from_debian, helm, locked, run
from tests.support.deploy import REPOSITORY

IMAGE = f"localhost/npud:{__version__}"
BASE = "localhost/npud-base:bookworm"


def _builder_env():
    """Points buildah at a store of our own, where each layer is cached by its content."""
    from_debian({"buildah": "buildah", "mmdebstrap": "mmdebstrap"})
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
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        root = Path(scratch, "root.tar")
        run(
            *("mmdebstrap", "--variant=apt", "--include=python3-venv,ca-certificates,passwd"),
            *("--dpkgopt=force-unsafe-io", "--dpkgopt=path-exclude=/usr/share/doc/*"),
            *("--dpkgopt=path-exclude=/usr/share/locale/*", "bookworm", root),
        )
        # Behind a proxy or a mirror, the build must trust what this machine trusts.
        pip_conf = Path(scratch, "pip.conf")
        pip_conf.write_text("[global]\ncert = /etc/ssl/machine.crt\n")
        container = run("buildah", "from", "scratch", env=env).strip()
        trusted = Path(ssl.get_default_verify_paths().cafile).resolve()
        for source, at in ((root, "/"), (trusted, "/etc/ssl/machine.crt"), (pip_conf, "/etc/pip.conf")):
            run("buildah", "add", container, source, at, env=env)
        run("buildah", "commit", "--rm", container, BASE, env=env)


def build_bundle(directory):
    """Runs `make bundle` for this machine, unpacks the archive as a site would, and returns its directory."""
    with locked(CACHE / "images.lock"):
        env = _builder_env()
        _ensure_base(env)
        env |= {"BASE": BASE, "BUILDER": "buildah", "PATH": f"{helm().parent}:{env['PATH']}"}
        run("make", "-C", REPOSITORY, "bundle", "ARCH=amd64", env=env | {"DIST": str(directory)})
    name = f"npud-{__version__}-amd64"
    run("sha256sum", "--check", f"{name}.tar.gz.sha256", cwd=directory)
    run("tar", "-xf", f"{name}.tar.gz", cwd=directory)
    run("sha256sum", "--check", "SHA256SUMS", cwd=directory / name)
    return directory / name

"""The installed package works away from the checkout."""

import os
import sys

import pytest

from tests.e2e.harness.programs import run
from tests.support.deploy import REPOSITORY


def wheel(directory):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", directory, REPOSITORY)
    return next(directory.glob("npud-*.whl"))


def git_url(_):
    return f"git+{REPOSITORY.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_demo_runs_from_a_fresh_install(source, tmp_path):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    programs = tmp_path / "venv/bin"
    run(programs / "pip", "install", "--no-compile", source(tmp_path), env=env)

    story = run(programs / "npud", "demo", cwd=tmp_path, env=env)

    assert "reset" in story
    home = run(programs / "python", "-c", "import npud; print(npud.__file__)", cwd=tmp_path, env=env)
    assert home.startswith(str(tmp_path))

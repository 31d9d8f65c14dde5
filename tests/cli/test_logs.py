"""Logging is global, so each case has a process of its own."""

import json
import os
import subprocess
import sys
import time

PROLOGUE = """
import logging, sys
from npud.cli import logs
from npud.cli.run_flags import parse_run_flags
logs.ROTATE_AT_BYTES = 1000
logs.configure_logging(parse_run_flags(sys.argv[1:], environ={}))
log = logging.getLogger("npud.test")
"""


def logged(code, *flags):
    command = [sys.executable, "-c", PROLOGUE + code, *flags]
    return subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()


def test_users_text_stays_on_its_line():
    (line,) = logged(r"log.warning('pod %s', 'a\nERROR \x1b[2J')")
    assert line.endswith(r"Z WARNING pod a\nERROR \x1b[2J")


def test_json_carries_topic_and_chips():
    code = r"log.info('a\nb', extra={'topic': 'NPUDraining', 'chips': (0, 1)})"
    (entry,) = map(json.loads, logged(code, "--log-format=json"))
    assert entry.pop("time").endswith("Z")
    assert entry == {
        "level": "info", "logger": "npud.test", "message": "a\nb", "topic": "NPUDraining", "chips": [0, 1]
    }  # fmt: skip


def test_the_level_never_opens_a_library_s_debug_lines():
    code = "log.debug('ours'); logging.getLogger('kubernetes').debug('token'); log.warning('warning')"
    assert [line.split()[-1] for line in logged(code, "-logLevel=-1")] == ["ours", "warning"]
    assert logged(code, "-logLevel=2") == []


def test_the_file_rotates_and_old_backups_go(tmp_path):
    for name in ("npud.log.7", "npud.log.1", "npud.log.saved"):
        (tmp_path / name).write_text("old")
    for name in ("npud.log.1", "npud.log.saved"):
        os.utime(tmp_path / name, (0, time.time() - 8 * 86400))
    flags = (f"-logFile={tmp_path}/npud.log", "-maxBackups=2")
    logged("", *flags)
    assert sorted(os.listdir(tmp_path)) == ["npud.log", "npud.log.saved"]
    lines = logged("for n in range(200): log.info('line %d', n)", *flags)
    assert sorted(os.listdir(tmp_path)) == ["npud.log", "npud.log.1", "npud.log.2", "npud.log.saved"]
    assert (tmp_path / "npud.log").read_text().splitlines()[-1] == lines[-1]


def test_an_unwritable_file_is_one_warning(tmp_path):
    (tmp_path / "file").touch()
    for path in (tmp_path / "file" / "npud.log", "/dev/full"):
        lines = logged("log.info('one'); log.info('two')", f"-logFile={path}")
        assert len(lines) == 3
        assert sum(f"Cannot write the log file {path}" in line for line in lines) == 1

"""Long-running programs on the node: the cluster's own, and the daemon under test."""

import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from tests.e2e.harness.waiting import wait_until

NPUD = Path(sys.executable).with_name("npud")


class Process:
    """It can be started again after it ends, and all its runs share one log."""

    def __init__(self, node, log_path, argv, env=None):
        self.node, self.log_path, self.argv, self.env = node, log_path, list(argv), dict(env or {})
        self._wrapper = None

    def start(self):
        assert not self.running, f"{self.argv[0]} is already running"
        with self.log_path.open("a") as log:
            self._wrapper = subprocess.Popen(
                self.node.command(*self.argv),
                env=self.node.env | self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        wait_until(f"{self.argv[0]} starts", lambda: self.family() or not self.running)
        return self

    @property
    def running(self):
        return self._wrapper is not None and self._wrapper.poll() is None

    def family(self):
        """The program, then its descendants, as psutil processes with this side's ids."""
        return psutil.Process(self._wrapper.pid).children(recursive=True) if self.running else []

    def wait(self, seconds=60):
        """Returns the exit status."""
        return self._wrapper.wait(seconds)

    def stop(self):
        """Sends SIGTERM, and returns the exit status."""
        return self._end(self.family()[:1], signal.SIGTERM)

    def kill(self, *, children=True):
        """`kill -9`, of the daemon's workers too unless `children` is false."""
        self._end(self.family()[: None if children else 1], signal.SIGKILL)

    def restart(self):
        self.stop()
        return self.start()

    def log(self):
        return self.log_path.read_text(errors="replace")

    def wait_log(self, text, seconds=60):
        wait_until(f"the log says {text!r}", lambda: text in self.log(), seconds)

    def _end(self, processes, how):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(how)
        return self.wait()


class Daemon(Process):
    """`npud run` on a rig's hardware."""

    def __init__(self, node, log_path, state_dir, rig, flags, env=None):
        argv = [NPUD, "run", f"--state-dir={state_dir}", *rig.flags, *flags]
        super().__init__(node, log_path, argv, dict(rig.env) | (env or {}))
        self.state_dir = state_dir

    def npud(self, *arguments, check=True):
        """Runs `npud ARGUMENTS --state-dir=DIR` on the node, and returns the CompletedProcess."""
        return self.node.run(NPUD, *arguments, f"--state-dir={self.state_dir}", env=self.env, check=check)

"""Where the daemon's log goes, and what its lines look like."""

from __future__ import annotations

import contextlib
import json
import logging
import logging.handlers
import sys
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from npud.cli.run_flags import RunOptions
from npud.core.memory import Notice
from npud.core.words import printable
from npud.errors import UserError

ROTATE_AT_BYTES = 20 * 1024 * 1024
MAX_MESSAGE_CHARACTERS = 4000
PRETENDED = "[observing, nothing is done] "

_LEVELS = {-1: logging.DEBUG, 0: logging.INFO, 1: logging.WARNING, 2: logging.ERROR, 3: logging.CRITICAL}

log = logging.getLogger(__name__)


def configure_logging(options: RunOptions) -> None:
    formatter = JsonFormatter() if options.log_json else TextFormatter()
    level = _LEVELS[options.log_level]
    console = logging.StreamHandler(sys.stderr)
    console.setFormatter(formatter)
    # Libraries stay at warnings: their debug lines can hold credentials.
    logging.basicConfig(handlers=[console], level=max(level, logging.WARNING), force=True)
    logging.captureWarnings(True)
    for package in ("npud", "npuhal"):
        logging.getLogger(package).setLevel(level)
    log.filters = [_mark_as_pretended] if options.observe else []
    if options.log_file is None:
        return
    try:
        options.log_file.parent.mkdir(mode=0o750, parents=True, exist_ok=True)
        file = _LogFile(options.log_file, options.log_max_backups, options.log_max_age_days)
    except OSError as error:
        _warn_unwritable(options.log_file, error)
    else:
        file.setFormatter(formatter)
        logging.getLogger().addHandler(file)


def log_notice(notice: Notice) -> None:
    level = logging.WARNING if notice.warning else logging.INFO
    log.log(level, "%s", notice.sentence, extra={"topic": notice.topic, "chips": notice.chips})


@contextlib.contextmanager
def failure_in_log_file() -> Iterator[None]:
    """Standard error gets the failure from the command's own exit."""
    try:
        yield
    except UserError as error:
        record = log.makeRecord(log.name, logging.CRITICAL, "", 0, "npud stops: %s", (error,), None)
        for handler in logging.getLogger().handlers:
            if isinstance(handler, _LogFile):
                handler.handle(record)
        raise


def _mark_as_pretended(record: logging.LogRecord) -> bool:
    """A notice says "is withdrawn" whether or not npud acts. Each is marked, since lines are read alone."""
    if hasattr(record, "topic"):
        record.msg = PRETENDED + record.msg
    return True


def _warn_unwritable(path: Path, error: BaseException | None) -> None:
    cause = getattr(error, "strerror", None) or error
    log.warning("Cannot write the log file %s: %s. The log still goes to standard error.", path, cause)


def _timestamp(record: logging.LogRecord) -> str:
    stamp = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
    return stamp.replace("+00:00", "Z")


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        message = printable(record.getMessage(), MAX_MESSAGE_CHARACTERS)
        lines = [f"{_timestamp(record)} {record.levelname:<7} {message}"]
        if record.exc_info:
            # Indented, so that no text inside an exception can pass for a line of its own.
            lines += (f"    {printable(line)}" for line in self.formatException(record.exc_info).split("\n"))
        return "\n".join(lines)


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry: dict[str, object] = {
            "time": _timestamp(record),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage()[:MAX_MESSAGE_CHARACTERS],
        }
        if hasattr(record, "topic"):
            entry["topic"] = str(record.topic)
        if hasattr(record, "chips"):
            entry["chips"] = sorted(record.chips)
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


class _LogFile(logging.handlers.RotatingFileHandler):
    def __init__(self, path: Path, backups: int, max_age_days: int) -> None:
        super().__init__(path, maxBytes=ROTATE_AT_BYTES, backupCount=backups, encoding="utf-8")
        self._path = path
        self._max_age_s = max_age_days * 86400
        self._warned = False
        self._remove_old_backups()

    def doRollover(self) -> None:
        super().doRollover()
        self._remove_old_backups()

    def handleError(self, record: logging.LogRecord) -> None:
        error = sys.exception()
        if isinstance(error, OSError) and not self._warned:
            self._warned = True
            _warn_unwritable(self._path, error)

    def _remove_old_backups(self) -> None:
        for path in self._path.parent.iterdir():
            stem, _, number = path.name.rpartition(".")
            if stem == self._path.name and number.isdecimal():
                with contextlib.suppress(OSError):
                    if int(number) > self.backupCount or time.time() - path.stat().st_mtime > self._max_age_s:
                        path.unlink()

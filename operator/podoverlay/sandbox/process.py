"""Child processes that never outlive us."""

import contextlib
import ctypes
import itertools
import random
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from podoverlay.errors import UserError

_PR_SET_PDEATHSIG = 1
_PORTS = range(11_000, 30_000)
# Each process starts somewhere else, and gives no port twice.
_turns = itertools.count(random.randrange(len(_PORTS)))


class Process:
    """A child process with a log file."""

    def __init__(
        self,
        command: Sequence[str | Path],
        log: Path,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.log = log
        with log.open("ab") as output:
            self.child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment,
                # Ctrl-C must reach us alone, so that we can stop them in order.
                start_new_session=True,
                preexec_fn=_die_with_parent(),
            )

    def check_alive(self) -> None:
        if self.child.poll() is not None:
            raise UserError(
                f"{self.log.stem} ended with status {self.child.returncode}:{self.tail}"
            )

    @property
    def tail(self) -> str:
        lines = self.log.read_text(errors="replace").splitlines()[-5:]
        return "".join(f"\n  {line[:300]}" for line in lines)

    def wait_until(self, ready: Callable[[], object], seconds: float = 120) -> None:
        deadline = time.monotonic() + seconds
        while not ready():
            self.check_alive()
            if time.monotonic() > deadline:
                raise UserError(f"{self.log.stem} was not ready after {seconds} s:{self.tail}")
            time.sleep(0.05)

    def kill(self) -> None:
        self.child.kill()
        self.child.wait()


def free_port() -> int:
    """Returns a free port. One below those that the kernel hands out, or a connection could take it
    before we listen."""
    for turn in itertools.islice(_turns, len(_PORTS)):
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port := _PORTS[turn % len(_PORTS)]))
            return port
    raise UserError("no port of 127.0.0.1 is free")


def _die_with_parent() -> Callable[[], object] | None:
    if sys.platform != "linux":
        return None
    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)

"""`podoverlay` in a process of its own, forked from one that has done the slow imports."""

import multiprocessing
import os
import runpy
import signal
import sys
import threading

from podoverlay.cli.main import main

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload([__name__, "tests.support.preloaded"])


class Fork:
    """As much of `subprocess.Popen` as the tests use. Each stream is the path of a file.

    If the environment has RUN_FIRST, the fork runs that script before the command.
    """

    def __init__(self, arguments, environment, stdin, stdout, stderr):
        streams = [str(path) for path in (stdin, stdout, stderr)]
        command = ["podoverlay", *map(str, arguments)]
        self._process = _FORKS.Process(
            target=_run, args=(command, environment, streams), daemon=True
        )
        self._process.start()

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, seconds=None):
        self._process.join(seconds)
        assert self.returncode is not None, f"still running after {seconds} s"
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self._process.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _run(command, environment, streams):
    threading.Thread(target=_end_with_the_tests, daemon=True).start()
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = command
    for stream, path, mode in zip((sys.stdin, sys.stdout, sys.stderr), streams, "raa", strict=True):
        with open(path, mode) as file:
            os.dup2(file.fileno(), stream.fileno())
    if script := environment.get("RUN_FIRST"):
        runpy.run_path(script)
    main()


def _end_with_the_tests():
    multiprocessing.parent_process().join()
    os._exit(1)

"""New namespaces of every sort, in which root is nobody on the machine and no route leads out."""

import ctypes
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

NAME, ADDRESS, PODS, SERVICES = "node", "10.88.0.1", "10.88.0.0/24", "10.96.0.0/16"
# The node's ids on the machine, far above those of users and of /etc/subuid.
FIRST_ID, IDS = 1_900_000_000, 65_536

_NAMESPACES = ("--user", "--net", "--mount", "--pid", "--cgroup", "--uts", "--ipc")
_UNPRIVILEGED = ["setpriv", f"--reuid={FIRST_ID}", f"--regid={FIRST_ID}", "--clear-groups"]


def can_be_confined():
    return not subprocess.run([*_UNPRIVILEGED, "unshare", *_NAMESPACES, "--fork", "true"]).returncode  # fmt: skip


@contextmanager
def confined(folder):
    """Gives the words that run a program inside. The caller joins the network, and nothing else."""
    # When its input closes, even because we were killed, PID 1 takes every process and mount along.
    first = ["bash", "-c", "echo started; read"]
    command = [*_UNPRIVILEGED, "unshare", *_NAMESPACES, "--fork", *first]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd="/", start_new_session=True, **pipes) as holder:
        assert holder.stdout.readline() == b"started\n"
        [pid] = Path(f"/proc/{holder.pid}/task/{holder.pid}/children").read_text().split()
        for ids in ("uid_map", "gid_map"):
            Path(f"/proc/{pid}/{ids}").write_text(f"0 {FIRST_ID} {IDS}")
        os.chown(folder, FIRST_ID, FIRST_ID)
        inside = ["nsenter", f"--target={pid}", *_NAMESPACES]
        inside += ["env", "-i", f"PATH={folder}/bin:/usr/sbin:/usr/bin:/sbin:/bin", f"HOME={folder}"]  # fmt: skip
        settings = [f"NAME={NAME}", f"ADDRESS={ADDRESS}", f"SERVICES={SERVICES}"]
        script = Path(__file__).with_name("confine.sh").read_bytes()
        subprocess.run([*inside, *settings, "bash", "-s", folder], input=script, check=True)
        with _network_of(pid):
            yield inside


@contextmanager
def _network_of(pid):
    """For this thread, and all that it starts."""

    def join(namespace):
        assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0

    with open("/proc/self/ns/net") as ours, open(f"/proc/{pid}/ns/net") as theirs:
        join(theirs)
        try:
            yield
        finally:
            join(ours)

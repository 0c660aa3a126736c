"""`demo`: a stuck job, its cure and a mistyped edit. What it prints is read from the cluster."""

import json
import shlex
import subprocess
import sys

from podoverlay.bundled_files import bundled
from podoverlay.cli.output import say, show
from podoverlay.cli.tables import show_wrapped
from podoverlay.errors import UserError
from podoverlay.names import APPLIED
from podoverlay.sandbox.control_plane import ControlPlane
from podoverlay.sandbox.sandbox import running_sandbox
from podoverlay.tree import Json, annotations_of, dig

_NAMESPACE = "stuck-job"
_POD_COLUMNS = "POD:metadata.name,PHASE:status.phase,NODE:spec.nodeName"
_TYPO = "spec: {template: {spec: {nodeSelector: {pool: gpuu}}}}"


def demo(version: str) -> None:
    with running_sandbox(version, None, say, with_pods=True) as plane:
        say("The API server and the scheduler are real. Pods are simulated, and run nothing.")
        _tell_the_story(_Terminal(plane))
    say("\nThe sandbox is gone. For one that stays: podoverlay sandbox --kubeconfig sandbox.yaml")


def _tell_the_story(terminal: "_Terminal") -> None:
    def workers() -> Json:
        return dig(
            terminal.get("raycluster/train"), "spec", "workerGroupSpecs", 0, "template", "spec"
        )

    folder, wait_until = bundled("examples") / _NAMESPACE, terminal.plane.wait_until
    terminal.kubectl(
        "apply", *(f"--filename={folder / it}.yaml" for it in ("namespace", "workload"))
    )
    _heading("A GPU job is stuck, and `diagnose` says why")
    terminal.show_pods(["Pending", "Pending", "Running"])
    _command("podoverlay diagnose raycluster/train")
    show(terminal.podoverlay("diagnose", "raycluster/train"))

    _heading("The proposed overlay fixes the template, and replaces the pods that never started")
    _command("podoverlay diagnose raycluster/train --fix | kubectl apply -f -")
    cure = terminal.podoverlay("diagnose", "raycluster/train", "--fix")
    show(terminal.kubectl("apply", "--filename=-", stdin=cure))
    terminal.show_pods(["Running"] * 3)

    _heading("A typo in the overlay is reported, and does not reach the running job")
    edit = "patch", "pto/fix-train", "--type=merge", "-p", _TYPO
    _command(f"kubectl {shlex.join(edit)}")
    for line in terminal.kubectl(*edit).splitlines():
        show_wrapped(line, indent="")
    wait_until(lambda: dig(terminal.get("pto/fix-train"), "status", "held"))
    _command("podoverlay status")
    show(terminal.podoverlay("status"))

    _heading("Deleting the overlay restores the template, and leaves running pods alone")
    _command("kubectl delete pto/fix-train")
    show(terminal.kubectl("delete", "pto/fix-train"))
    wait_until(lambda: APPLIED not in annotations_of(terminal.get("raycluster/train")))
    show(
        f"The workers' template once undone: tolerations={json.dumps(workers().get('tolerations'))}"
    )
    terminal.show_pods(["Running"] * 3)


class _Terminal:
    """Runs commands in the job's namespace, and gives back what they print."""

    def __init__(self, plane: ControlPlane) -> None:
        self.plane = plane

    def kubectl(self, *arguments: str, stdin: str = "") -> str:
        done = _checked(self.plane.run_kubectl(*arguments, "-n", _NAMESPACE, stdin=stdin))
        return (done.stderr + done.stdout).rstrip()

    def podoverlay(self, *arguments: str) -> str:
        place = "-n", _NAMESPACE, f"--kubeconfig={self.plane.kubeconfig}"
        command = [sys.executable, "-P", "-m", "podoverlay", *arguments, *place]
        return _checked(subprocess.run(command, capture_output=True, text=True)).stdout.rstrip()

    def get(self, what: str) -> Json:
        return json.loads(self.plane.kubectl("get", what, "-n", _NAMESPACE, "--output=json"))

    def show_pods(self, phases: list[str]) -> None:
        def are_there() -> bool:
            pods = self.get("pods")["items"]
            is_tried = all(dig(pod, "status", "conditions") for pod in pods)
            return is_tried and sorted(pod["status"]["phase"] for pod in pods) == phases

        self.plane.wait_until(are_there)
        show(self.kubectl("get", "pods", f"--output=custom-columns={_POD_COLUMNS}"))


def _checked(done: subprocess.CompletedProcess[str]) -> subprocess.CompletedProcess[str]:
    if done.returncode:
        raise UserError(f"{shlex.join(done.args)}: {done.stderr.strip()}")
    return done


def _command(text: str) -> None:
    show(f"$ {text}", bold=True)


def _heading(text: str) -> None:
    show(f"\n== {text}", "magenta", bold=True)

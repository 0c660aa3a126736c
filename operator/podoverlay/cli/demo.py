"""`demo`: a stuck job and the examples in a sandbox. What it prints is read from the cluster."""

import json
from pathlib import Path

from podoverlay.bundled_files import bundled
from podoverlay.cli.explain import explain
from podoverlay.cli.output import say, show
from podoverlay.cli.status import status
from podoverlay.names import APPLIED
from podoverlay.plan.sources import Sources
from podoverlay.sandbox.control_plane import ControlPlane
from podoverlay.sandbox.sandbox import running_sandbox
from podoverlay.tree import Json, annotations_of, dig

_STORY = "stuck-job"
_POD_COLUMNS = "POD:metadata.name,PHASE:status.phase,NODE:spec.nodeName"
# The example, whose namespace has the same name, and the workload to explain.
_SHOWN = (
    ("torchx-probes", "volcanojob/rollout-x7k2"),
    ("codeflare-placement", "raycluster/finetune"),
    ("cluster-defaults", "raycluster/own-memory"),
    ("gc-pod-spec", "batchjob/checkpoint-gc-42"),
)


def demo(version: str) -> None:
    examples = bundled("examples")
    with running_sandbox(version, None, say, with_pods=True) as plane:
        say("The API server and the scheduler are real. Stand-ins make the pods, and run nothing.")
        _get_a_job_running(plane, examples / _STORY)
        # Not every folder is an example: pip adds a __pycache__.
        overlays = sorted(examples.glob("*/overlay.yaml"))
        folders = [it.parent for it in overlays if it.parent.name != _STORY]
        plane.kubectl("apply", *(f"--filename={folder}" for folder in folders))
        say(f"\nApplied {len(folders)} more examples with kubectl. Here are {len(_SHOWN)} of them.")
        for example, target in _SHOWN:
            _heading((examples / example / "README.md").read_text().splitlines()[0].lstrip("# "))
            explain(target, _sources(plane, example), "text")
        plane.wait_until(lambda: _gc_node(plane))
        show(f"  The scheduler bound its pod to node {_gc_node(plane)}.", "green")
        _heading("Each overlay's status")
        plane.wait_until(lambda: _all_counted(plane))
        for kind in ("clusterpodtemplateoverlays", "podtemplateoverlays"):
            show(plane.kubectl("get", kind, "--all-namespaces"))
        show("Batch Jobs, such as clean-up tasks, are patched when created and never counted.")
    say("\nThe sandbox is gone. For one that stays: podoverlay sandbox --kubeconfig sandbox.yaml")


def _get_a_job_running(plane: ControlPlane, folder: Path) -> None:
    place = f"--namespace={_STORY}"

    def kubectl(verb: str, file: str) -> None:
        show(f"$ kubectl {verb} -f examples/{_STORY}/{file}", bold=True)
        show(plane.kubectl(verb, f"--filename={folder / file}").strip())

    def show_pods(phases: list[str]) -> None:
        def are_there() -> bool:
            pods = _get(plane, "pods", place)["items"]
            is_tried = all(dig(pod, "status", "conditions") for pod in pods)
            return is_tried and sorted(pod["status"]["phase"] for pod in pods) == phases

        plane.wait_until(are_there)
        show(plane.kubectl("get", "pods", place, f"--output=custom-columns={_POD_COLUMNS}"))

    def cluster() -> Json:
        return _get(plane, "raycluster/train", place)

    def show_tolerations(when: str) -> None:
        pod = dig(cluster(), "spec", "workerGroupSpecs", 0, "template", "spec")
        show(f"The workers' template {when}: tolerations={json.dumps(pod.get('tolerations'))}")

    _heading("A GPU job is stuck: its workers don't tolerate the taint of the GPU nodes")
    plane.kubectl("apply", f"--filename={folder / 'namespace.yaml'}")
    kubectl("apply", "workload.yaml")
    show_pods(["Pending", "Pending", "Running"])
    _heading("One overlay mends the template, and replaces the pods that never started")
    kubectl("apply", "overlay.yaml")
    show_pods(["Running"] * 3)
    show_tolerations("now")
    _heading("Deleting the overlay undoes it, and leaves the pods that run")
    kubectl("delete", "overlay.yaml")
    plane.wait_until(lambda: APPLIED not in annotations_of(cluster()))
    show_tolerations("once undone")
    show("$ podoverlay status --pods", bold=True)
    status(_sources(plane, _STORY), with_pods=True, form="text")


def _sources(plane: ControlPlane, namespace: str) -> Sources:
    return Sources(namespace=namespace, kubeconfig=str(plane.kubeconfig))


def _gc_node(plane: ControlPlane) -> str | None:
    pods = _get(plane, "pods", "--namespace=gc-pod-spec", "--selector=job-name=checkpoint-gc-42")
    return dig(pods, "items", 0, "spec", "nodeName")


def _all_counted(plane: ControlPlane) -> bool:
    overlays = _get(plane, "overlays", "--all-namespaces")["items"]
    return all(dig(overlay, "status", "pending") == 0 for overlay in overlays)


def _get(plane: ControlPlane, *arguments: str) -> Json:
    return json.loads(plane.kubectl("get", *arguments, "--output=json"))


def _heading(text: str) -> None:
    show(f"\n== {text}", "magenta", bold=True)

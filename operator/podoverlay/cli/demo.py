"""`demo`: the examples in a sandbox. All that it prints is read back from the API server."""

import json

from podoverlay.bundled_files import bundled
from podoverlay.cli.explain import explain
from podoverlay.cli.output import say, show
from podoverlay.names import APPLIED
from podoverlay.offline.sources import Sources
from podoverlay.sandbox.control_plane import ControlPlane
from podoverlay.sandbox.sandbox import running_sandbox
from podoverlay.tree import Json, annotations_of, dig

# The example, whose namespace has the same name, and the workload to explain.
_SHOWN = (
    ("torchx-probes", "volcanojob/rollout-x7k2"),
    ("codeflare-placement", "raycluster/finetune"),
    ("cluster-defaults", "raycluster/own-memory"),
    ("gc-pod-spec", "batchjob/checkpoint-gc-42"),
)


def demo(version: str) -> None:
    examples = bundled("examples")
    with running_sandbox(version, None, say) as plane:
        folders = sorted(path for path in examples.iterdir() if path.is_dir())
        plane.kubectl("apply", *(f"--filename={folder}" for folder in folders))
        say(f"Applied {len(folders)} examples with kubectl. Here are {len(_SHOWN)} of them.")
        for example, target in _SHOWN:
            _heading((examples / example / "README.md").read_text().splitlines()[0].lstrip("# "))
            explain(target, Sources(namespace=example, kubeconfig=str(plane.kubeconfig)), "text")
        plane.wait_until(lambda: _gc_node(plane))
        show(f"  The scheduler bound its pod to node {_gc_node(plane)}.", "green")
        _heading("Each overlay's status")
        plane.wait_until(lambda: _all_counted(plane))
        for kind in ("clusterpodtemplateoverlays", "podtemplateoverlays"):
            show(plane.kubectl("get", kind, "--all-namespaces"))
        show("Batch Jobs, such as clean-up tasks, are patched when created and never counted.")
        _take_back(plane)
    say("\nThe sandbox is gone. For one that stays: podoverlay sandbox --kubeconfig sandbox.yaml")


def _take_back(plane: ControlPlane) -> None:
    _heading("Deleting an overlay takes its changes back")
    place = "--namespace=codeflare-placement"

    def cluster() -> Json:
        return _get(plane, "raycluster/finetune", place)

    def show_workers(when: str) -> None:
        pod = dig(cluster(), "spec", "workerGroupSpecs", 0, "template", "spec")
        fields = (f"{key}={json.dumps(pod.get(key))}" for key in ("nodeSelector", "schedulerName"))
        show(f"  workers {when}: {' '.join(fields)}")

    show_workers("before")
    show(f"  {plane.kubectl('delete', 'podtemplateoverlays', '--all', place).strip()}")
    plane.wait_until(lambda: APPLIED not in annotations_of(cluster()))
    show_workers("after")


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

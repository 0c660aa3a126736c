"""Examples that show only the part of a workload and an overlay that matters.

Comments divide an example into sections, and an empty line starts the next example.

| Section | Holds |
|---|---|
| `# Before`, `# Before, on a Ray head`, ... | One role, written like a patch. `_WORKLOADS` lists the places. |
| `# Overlay [NAME]`, `# Cluster overlay [NAME]` | An overlay's spec. With no result below it, it is only validated. |
| `# After`, `# After, with mode: Default` | The whole role once it is merged. `: unchanged` may end the line. |
| `# Warning: TEXT` | Each warning of the result above. A line that starts with `#   ` continues it. |
| `# Refused: TEXT` | The error. |
| `# Reaches` | The roles that it reaches in examples/reference-workloads.yaml, by workload. |
"""

import re
from dataclasses import dataclass, field

import pytest
import yaml

import podoverlay
from podoverlay.names import API_VERSION, CLUSTER_KIND
from tests.support.builders import ROOT

_SAMPLES = list(yaml.safe_load_all((ROOT / "examples/reference-workloads.yaml").read_text()))
_NAMESPACES = [obj for obj in _SAMPLES if obj["kind"] == "Namespace"]
_HEADING = re.compile(r"^# (\S.*(?:\n#   .*)*)\n?", re.MULTILINE)
_OVERLAY = re.compile(r"(Overlay|Cluster overlay)(?: (\S+))?")
_AFTER = re.compile(r"After(?:, with mode: (Default))?(: unchanged)?")
_RESULT = re.compile(r"(Refused): (.*)|(Reaches)")


def _ray(kind, cluster):
    spec = cluster if kind == "RayCluster" else {"rayClusterSpec": cluster}
    return "ray.io/v1", kind, {}, spec


def _job(labels, role):
    pod = role["template"]
    pod["spec"]["restartPolicy"] = "Never"
    return "batch/v1", "Job", labels, {"template": pod}


# From a role's entry to the workload's apiVersion, kind, labels and spec.
_WORKLOADS = {
    "Before": lambda role: (
        *("batch.volcano.sh/v1alpha1", "Job", {}),
        {"tasks": [{"name": "trainer", "replicas": 1, **role}]},
    ),
    "Before, on a Ray head": lambda role: _ray("RayCluster", {"headGroupSpec": role}),
    "Before, on a RayJob's head": lambda role: _ray("RayJob", {"headGroupSpec": role}),
    "Before, in a gc Job": lambda role: _job({"determined.ai/task_type": "CHECKPOINT_GC"}, role),
    "Before, in a submitter Job": lambda role: _job(
        {"ray.io/originated-from-crd": "RayJob", "ray.io/originated-from-cr-name": "eval"}, role
    ),
}


@dataclass
class Result:
    heading: str
    text: str
    warnings: list[str] = field(default_factory=list)


class Fragment:
    """One example."""

    def __init__(self, text):
        self.place, self.before, self.overlays, self.results = "Before", "", [], []
        start, *parts = _HEADING.split(text)
        assert not start, f"an example must start with a heading: {text}"
        for lines, body in zip(parts[::2], parts[1::2], strict=True):
            heading = lines.replace("\n#   ", " ")
            if heading in _WORKLOADS:
                self.place, self.before = heading, body
            elif found := _OVERLAY.fullmatch(heading):
                kind = "PodTemplateOverlay" if found[1] == "Overlay" else CLUSTER_KIND
                head = {"apiVersion": API_VERSION, "kind": kind}
                metadata = {"name": found[2] or "example"}
                self.overlays.append(head | {"metadata": metadata, "spec": yaml.safe_load(body)})
            elif heading.startswith("Warning: ") and not body:
                self.results[-1].warnings.append(heading.removeprefix("Warning: "))
            else:
                assert _AFTER.fullmatch(heading) or _RESULT.fullmatch(heading), heading
                self.results.append(Result(heading, body))
        assert self.overlays, f"no overlay in: {text}"
        assert self.results or not self.before, f"no result in: {text}"

    def check(self):
        if not self.results:
            assert self._render(self.overlays) == ([], [])
        for result in self.results:
            if result.heading == "Reaches":
                assert (self._reach(), result.warnings) == (yaml.safe_load(result.text), [])
            elif after := _AFTER.fullmatch(result.heading):
                self._check_merge(result, mode=after[1], is_unchanged=bool(after[2]))
            else:
                with pytest.raises(podoverlay.OverlayError) as refusal:
                    self._render([*self.overlays, self._workload(self.before)])
                assert f"Refused: {_plain(str(refusal.value))}" == result.heading

    def _check_merge(self, result, mode, is_unchanged):
        assert is_unchanged != bool(result.text), result.heading
        overlays = [
            it | {"spec": it["spec"] | {"mode": mode}} if mode else it for it in self.overlays
        ]
        [merged], warnings = self._render([*overlays, self._workload(self.before)])
        assert merged == self._workload(self.before if is_unchanged else result.text)
        assert warnings == result.warnings

    def _render(self, objects):
        warnings = []
        rendered = podoverlay.render(
            [*_NAMESPACES, *objects], namespace="ml", record=False, on_warning=warnings.append
        )
        return rendered[len(_NAMESPACES) :], list(map(_plain, warnings))

    def _reach(self):
        last = self.overlays[-1]
        target = f"{last['kind']}/{last['metadata']['name']}"
        # Without a namespace, a cluster overlay is looked for in all.
        overlays = [
            it if it["kind"] == CLUSTER_KIND else it | {"metadata": it["metadata"] | {"namespace": "ml"}}
            for it in self.overlays
        ]  # fmt: skip
        namespace = None if last["kind"] == CLUSTER_KIND else "ml"
        found = podoverlay.explain([*_SAMPLES, *overlays], target, namespace=namespace)
        return {
            it["name"]: it["roles"] + it["tasks"]
            for it in found["workloads"]
            if it["state"] == "applied"
        }

    def _workload(self, text):
        parts = yaml.safe_load(text) or {}
        assert parts.keys() <= {"template", "mainContainer", "roleSpec", "workload"}
        pod, own = parts.get("template", {}), parts.get("workload", {})
        main = {"name": "main", "image": "app:1"} | parts.get("mainContainer", {})
        pod["spec"] = pod.get("spec", {})
        pod["spec"]["containers"] = [main, *pod["spec"].get("containers", ())]
        role = {"template": pod, **parts.get("roleSpec", {})}
        api_version, kind, labels, spec = _WORKLOADS[self.place](role)
        metadata = {"name": "train"} | ({"labels": labels} if labels else {})
        return {
            "apiVersion": api_version,
            "kind": kind,
            "metadata": metadata | own.get("metadata", {}),
            "spec": spec | own.get("spec", {}),
        }


def _plain(message):
    """Without the name of the object that it is about, which an example does not show."""
    return re.sub(r"^\w+( ml)?/[\w-]+: ", "", message)


def fragments_of(block):
    return [Fragment(text) for text in block.text.split("\n\n")] if block.is_fragment else []

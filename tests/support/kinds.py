"""Workloads of the catalogue's kinds, a kind that is in no catalogue, and their CRDs."""

from contextlib import contextmanager
from functools import cache

import yaml

from podoverlay.files.manifests import read_manifests
from podoverlay.kinds.kind import read_kind
from podoverlay.kinds.registry import CATALOGUE as FOLDER
from podoverlay.kinds.registry import KindRegistry, catalogue
from podoverlay.sandbox.stand_in_crds import stand_in_crds
from podoverlay.schema.node import bundled_schema
from podoverlay.tree import with_values
from tests.support.api import eventually
from tests.support.builders import ROOT, UPSTREAM, fresh, owned_by, template, y

# Those with templates. Pod has tests of its own.
CATALOGUE = [name for name in catalogue() if name != "Pod"]
PODS_ENABLED = {"podoverlay.dev/pods": "enabled"}
APP = {"app": "w"}


def catalogue_files(*kinds):
    """The WorkloadKind and the ClusterRole of these, or of all."""
    files = (ROOT / FOLDER / f"{kind.lower()}.yaml" for kind in kinds or catalogue())
    return [obj for file in files for obj in yaml.safe_load_all(file.read_text())]


@cache
def catalogue_crds():
    """Upstream's where they are given, and otherwise stand-ins."""
    upstream = [it.obj for it in read_manifests([str(UPSTREAM / "kinds/crds")])[0]]
    return upstream or stand_in_crds(KindRegistry(catalogue().values()), bundled_schema())


def catalogued(kind, first=None, second=None, name="train", labels=None):
    """One that its CRD takes. Its last role is `second`, and is named small, worker or pod."""
    described = catalogue()[kind]
    first, second = (fresh(pod or template()) for pod in (first, second))
    source, spec = described.roles[-1], {}
    if described.selector:
        second["metadata"] = {"labels": APP | second.get("metadata", {}).get("labels", {})}
        spec = {"selector": {"matchLabels": dict(APP)}}
    if kind == "CronJob":
        second["spec"].setdefault("restartPolicy", "Never")
        spec = {"schedule": "0 0 1 1 *"}
    if source.name_from:
        entries = [with_values({"name": key}, [(source.template, pod)]) for key, pod in (("big", first), ("small", second))]  # fmt: skip
        places = [(source.path, entries)]
    elif source.is_list:
        places = [(source.path, {"Master": {"template": first}, "Worker": {"template": second}})]
    else:
        places = [(role.template, pod) for role, pod in zip(described.roles[::-1], (second, first), strict=False)][::-1]  # fmt: skip
    metadata = {"name": name} | ({"labels": dict(labels)} if labels else {})
    head = {"apiVersion": described.resource.api_version, "kind": kind, "metadata": metadata}
    return with_values(head | {"spec": spec}, places)


def pod(name="p", labels=None, containers=("main",), owner=None, annotations=None, **spec):
    metadata = {"name": name, "labels": labels, "annotations": annotations}
    made = {"apiVersion": "v1", "kind": "Pod", "metadata": {k: it for k, it in metadata.items() if it}}  # fmt: skip
    made["spec"] = {"containers": [{"name": it, "image": "app:1"} for it in containers], **spec}
    return owned_by(fresh(made), owner) if owner else fresh(made)


def sweep_kind(kind="Sweep", group="example.com", **spec):
    """A WorkloadKind. `kind` keeps the kinds of different tests apart."""
    resource = {"group": group, "version": "v1", "kind": kind, "plural": f"{kind.lower()}s"}
    roles = y("roles: [{name: planner, template: spec.planner}, {each: spec.trials, nameFrom: id, template: pod}]")  # fmt: skip
    head = y(f"apiVersion: podoverlay.dev/v1alpha1, kind: WorkloadKind, metadata: {{name: {kind.lower()}}}")  # fmt: skip
    return head | {"spec": {"resource": resource, **roles, "changes": "NewPods", **spec}}


def sweep_rights(kind="Sweep"):
    role = catalogue_files("JobSet")[1]
    role["metadata"]["name"] = f"podoverlay-kind-{kind.lower()}"
    role["rules"][0] |= {"apiGroups": ["example.com"], "resources": [f"{kind.lower()}s"]}
    return role


def sweep_crd(kind="Sweep"):
    """Closed, so that a misspelt path shows."""
    [crd] = stand_in_crds(KindRegistry([read_kind(sweep_kind(kind)["spec"])]), bundled_schema())
    spec = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    trial = spec["properties"]["trials"]["items"]
    for closed in (spec, trial):
        del closed["x-kubernetes-preserve-unknown-fields"]
    trial["properties"] |= y("replicas: {type: integer}, retries: {type: integer, default: 3}")
    spec["properties"] |= y("""
        suspend: {type: boolean}, goal: {type: string, enum: [min, max], default: min},
        budget: {type: object, required: [hours], properties: {hours: {type: integer, minimum: 1}, unit: {type: string, default: gpu}},
          x-kubernetes-validations: [{rule: "self.unit != 'tpu' || self.hours < 10", message: TPUs are for short sweeps}]},
        seed: {type: integer, x-kubernetes-validations: [{rule: self == oldSelf}]}
    """)
    return crd


def sweep(name="search", kind="Sweep", **spec):
    trials = [{"id": key, "pod": template()} for key in ("small", "large")]
    head = {"apiVersion": "example.com/v1", "kind": kind, "metadata": {"name": name}}
    return head | {"spec": {"planner": template(), "trials": trials, **spec}}


def kind_says(api, declaration, reason="Served"):
    """Its Ready condition, once that has this reason."""

    def check():
        stored = api.get(declaration)
        assert stored["status"]["observedGeneration"] == stored["metadata"]["generation"]
        ready = stored["status"]["conditions"][0]
        assert (ready["reason"], ready["status"]) == (reason, str(reason == "Served")), ready
        return ready["message"]

    return eventually(check)


@contextmanager
def turned_on(api, objects, reason="Served"):
    """Applies WorkloadKinds and their roles, and deletes them afterwards."""
    for obj in objects:
        api.apply(obj)
    try:
        for obj in objects:
            if obj["kind"] == "WorkloadKind":
                kind_says(api, obj, reason)
        yield
    finally:
        for obj in objects:
            api.delete(obj)

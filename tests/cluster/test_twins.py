"""What the author wrote is never lost. Two twins get the same random applies, and only one of them
gets random overlays and inline patches. Once those are gone, the twins are equal.

`SEQUENCES=500` runs more, and `FIRST=n` starts at another seed.
"""

import json
import os
import random

import jsonpatch
import pytest

from podoverlay.names import LAST_APPLIED
from podoverlay.tree import dig
from tests.support.api import eventually
from tests.support.builders import (
    CHANGED,
    INLINE_PATCHES,
    PATCH,
    RECORD,
    annotate,
    as_workload,
    fresh,
    overlay,
    pods,
    ray_cluster,
    template,
    volcano_job,
    y,
)

SEQUENCES, FIRST = int(os.environ.get("SEQUENCES", "24")), int(os.environ.get("FIRST", "0"))
# Sequences take their steps together, so that one run of kubectl serves many.
AT_ONCE, STEPS = 25, 8
WAYS = {
    "client-side": ["apply"],
    "server-side": ["apply", "--server-side", "--force-conflicts", "--field-manager=git"],
    "replace": ["replace"],
}
# Each sequence keeps to one of these. Server-side apply is mixed with no other way, since a reset
# of our value by one of those takes the field from its manager.
MIXES = [["client-side"], ["server-side"], ["replace"], ["client-side", "replace"]]
KINDS = ["RayCluster", "VolcanoJob", "Deployment"]
NOT_THE_AUTHORS = (LAST_APPLIED, CHANGED, "deployment.kubernetes.io/revision")

# Authors and overlays choose from the same values, so that each often adopts the other's.
POD = [
    ["hostNetwork: true"],
    ["nodeSelector: {pool: a}", "nodeSelector: {pool: gpu, zone: b}", "nodeSelector: {zone: c}"],
    ["tolerations: [{key: gpu, operator: Exists}]", "tolerations: [{key: spot, operator: Exists}, {key: gpu, operator: Exists}]"],
    ["priorityClassName: low", "priorityClassName: high"],
    ["volumes: [{name: data, emptyDir: {}}]", "volumes: [{name: cache, emptyDir: {medium: Memory}}]"],
    ["securityContext: {runAsUser: 1000}", "securityContext: {runAsUser: 1, fsGroup: 2}"],
    ["initContainers: [{name: wait, image: 'wait:1'}]", "initContainers: [{name: wait, image: 'wait:2', tty: true}]"],
    ["imagePullSecrets: [{name: a}]", "imagePullSecrets: [{name: b}, {name: a}]"],
]  # fmt: skip
MAIN = [
    ["env: [{name: LEVEL, value: '1'}]", "env: [{name: P, value: /app}, {name: LEVEL, value: '2'}]"],
    ["args: [a]", "args: [b, c]"],
    ["resources: {limits: {memory: 1Gi}}", "resources: {limits: {memory: 2Gi}, requests: {cpu: '1'}}"],
    ["tty: true"],
    ["livenessProbe: {tcpSocket: {port: 1}}", "livenessProbe: {tcpSocket: {port: 2}, periodSeconds: 5}"],
]  # fmt: skip
LABELS = [["team: a", "team: b"], ["tier: x"]]
REMOVALS = ["spec.hostNetwork", "spec.tolerations[key=spot]", "spec.nodeSelector.zone", "mainContainer.env[name=LEVEL]", "mainContainer.tty", "spec.securityContext"]  # fmt: skip
EXTENSION = "env: [{name: P, value: '/efa:$(P)'}]"
# These build on what weaker overlays left, in the containers that those add too.
COMPOSED = y("""
    variables: [{name: image, expression: container.image}, {name: args, expression: "container.?args.orValue([]) + ['c']"}],
    allContainers: {image: m/$(variables.image), args: $(variables.args)}""")  # fmt: skip
# The other twin has its inline patches under this key, where they do nothing.
INERT = "example.com/patch"


def some(chance, table, share):
    return y(", ".join(chance.choice(row) for row in table if chance.random() < share))


def pod_template(chance):
    pod = template(labels={"app": "a"} | some(chance, LABELS, 0.3), **some(chance, POD, 0.35))
    pod["spec"]["containers"][0] |= some(chance, MAIN, 0.4)
    return annotate(pod, PATCH, inline_patch(chance))


def inline_patch(chance):
    return json.dumps(pod_patch(chance, removes=True)) if chance.random() < 0.25 else None


def manifest(chance, kind):
    roles = {name: pod_template(chance) for name in chance.sample(["a", "b"], chance.randint(1, 2))}
    if kind == "RayCluster":
        obj = ray_cluster(head=pod_template(chance), workers=roles)
        for group in (obj["spec"]["headGroupSpec"], *obj["spec"]["workerGroupSpecs"]):
            group["rayStartParams"] = {"a": "b"} | some(
                chance, [["num-cpus: '1'", "num-cpus: '2'"]], 0.3
            )
        # Under it, overlays are held.
        obj["spec"] |= some(chance, [["upgradeStrategy: {type: Recreate}"]], 0.2)
    elif kind == "VolcanoJob":
        obj = volcano_job(tasks=roles)
    else:
        spec = {
            "replicas": 0,
            "selector": {"matchLabels": {"app": "a"}},
            "template": pod_template(chance),
        }
        obj = {"apiVersion": "apps/v1", "kind": kind, "metadata": {}, "spec": spec}
    for key in ("labels", "annotations"):
        obj["metadata"] |= {key: values} if (values := some(chance, LABELS, 0.3)) else {}
    return annotate(obj, PATCH, inline_patch(chance))


def pod_patch(chance, removes):
    patch = {
        "template": {"spec": some(chance, POD[1:], 0.25), "metadata": {"labels": some(chance, LABELS, 0.2)}},
        "mainContainer": some(chance, MAIN, 0.25) | {"workingDir": "/work"} | some(chance, [[EXTENSION]], 0.2),
    }  # fmt: skip
    if removes and chance.random() < 0.6:
        patch["remove"] = chance.sample(REMOVALS, 2)
    return patch


def random_patch(chance, kind):
    is_default = chance.random() < 0.25
    patch = pod_patch(chance, removes=not is_default)
    spec = {"roles": [{"names": [chance.choice(["a", "head"])]} | patch]} if kind != "Deployment" and chance.random() < 0.3 else patch  # fmt: skip
    if chance.random() < 0.3:
        spec["workload"] = {"metadata": {key: some(chance, LABELS, 0.7) for key in ("labels", "annotations")}}  # fmt: skip
    if kind == "RayCluster" and chance.random() < 0.3:
        spec.setdefault("roles", []).append(y("roleSpec: {rayStartParams: {num-cpus: '2'}}"))
    spec |= COMPOSED if chance.random() < 0.4 else {}
    rollout = chance.choice(["Safe", "Always"]) if kind == "RayCluster" else "Always"
    return spec | {"mode": "Default" if is_default else "Override", "rollout": rollout}


def without_empty_lists(value):
    """Server-side apply leaves one behind when it drops the last of some lists' entries."""
    if isinstance(value, dict):
        return {key: without_empty_lists(item) for key, item in value.items() if item != []}
    return list(map(without_empty_lists, value)) if isinstance(value, list) else value


class Sequence:
    """One seed's steps. `names` are those of the twin with overlays, and of the one without."""

    def __init__(self, api, seed):
        self.api, self.seed, self.chance = api, seed, random.Random(seed)
        self.kind, self.ways = KINDS[seed % len(KINDS)], MIXES[seed // len(KINDS) % len(MIXES)]
        self.names, self.overlays, self.exports = (f"a{seed}", f"b{seed}"), {}, []
        self.manifests = self.named(manifest(self.chance, self.kind))
        self.story = []

    def named(self, obj):
        twins = obj, json.loads(json.dumps(obj).replace(PATCH, INERT))
        return [it | {"metadata": it.get("metadata", {}) | {"name": name}} for it, name in zip(twins, self.names, strict=True)]  # fmt: skip

    def change_overlays(self):
        name = f"{self.chance.choice('pq')}{self.seed}"
        if name in self.overlays and self.chance.random() < 0.3:
            self.api.delete(self.overlays.pop(name))
            self.story.append(("delete", name))
        elif self.chance.random() < 0.7:
            selector = {"kinds": [self.kind], "names": [self.names[0]]}
            new = overlay(name, selector=selector, **random_patch(self.chance, self.kind))
            self.overlays[name] = self.api.apply(new)
            self.story.append(("overlay", name, new["spec"]))

    def exported(self):
        found = [self.api.get(it) for it in self.manifests]
        for obj in found:
            obj.pop("status", None)
            for key in ("resourceVersion", "managedFields"):
                del obj["metadata"][key]
        return found

    def next_apply(self):
        """Returns its way. The manifests are a new one, the same again, an export of each twin from
        now or earlier, or one that adopts all that the overlays have done."""
        what = self.chance.choice(
            ["new", "new", "same", "edit", "edit", "export", "export", "adopt"]
        )
        self.exports.append(self.exported())
        self.story.append(("stored", "", self.exports[-1]))
        if what == "new":
            self.manifests = self.named(manifest(self.chance, self.kind))
        elif what == "edit" and "uid" not in self.manifests[0]["metadata"]:
            changed = annotate(fresh(self.manifests[0]), PATCH, inline_patch(self.chance))
            pod, row = self.chance.choice(list(pods(changed).values())), self.chance.choice(POD)
            [(key, value)] = y(self.chance.choice(row)).items()
            pod.pop(key) if key in pod else pod.update({key: value})
            self.manifests = self.named(changed)
        elif what == "export":
            self.manifests = self.chance.choice(self.exports)
        elif what == "adopt":
            now = self.exports[-1][0]
            labels = {"labels": now["metadata"]["labels"]} if "labels" in now["metadata"] else {}
            self.manifests = self.named(now | {"metadata": labels})
        way = self.chance.choice(self.ways)
        self.story.append((way, what, self.manifests[0]))
        return way

    def finish(self):
        for each in self.overlays.values():
            self.api.delete(each)
        for twin in self.manifests if self.kind == "RayCluster" else ():
            self.api.patch(twin, {"spec": {"upgradeStrategy": None}})
        for twin, key in zip(self.manifests, (PATCH, INERT), strict=True):
            stored = self.api.get(twin)
            holders = [(), *(it.location for it in as_workload(stored).targets.values())]
            places = [(*it, "metadata", "annotations", key) for it in holders]
            paths = ["".join(f"/{str(step).replace('/', '~1')}" for step in it) for it in places if dig(stored, *it)]  # fmt: skip
            self.api.patch(twin, [{"op": "remove", "path": path} for path in paths])

    def stored(self):
        """Each twin, once no overlay is left on it."""
        twins = []
        for name in self.manifests:
            obj = eventually(lambda: (it := self.api.get(name)) and RECORD not in it["metadata"].get("annotations", {}) and it)  # noqa: B023  # fmt: skip
            annotations = obj["metadata"].get("annotations", {})
            own = {key: text for key, text in annotations.items() if key not in NOT_THE_AUTHORS}
            twins.append({"spec": without_empty_lists(obj["spec"]), "labels": obj["metadata"].get("labels"), "annotations": own})  # fmt: skip
        return twins


@pytest.mark.usefixtures("catalogue_on")
@pytest.mark.parametrize("first", range(FIRST, FIRST + SEQUENCES, AT_ONCE))
def test_the_twins_are_equal_once_the_overlays_are_gone(api, first, tmp_path):
    api.label_namespace(INLINE_PATCHES)
    sequences = [Sequence(api, seed) for seed in range(first, min(first + AT_ONCE, FIRST + SEQUENCES))]  # fmt: skip
    for step in range(STEPS):
        by_command = {}
        for each in sequences:
            each.change_overlays()
        for each in sequences:
            way = each.next_apply() if step else each.ways[0]
            command = ["create"] if way == "replace" and not step else WAYS[way]
            by_command.setdefault(tuple(command), []).extend(each.manifests)
        for each in sequences:
            (tmp_path / f"{each.seed}.json").write_text(json.dumps(each.story))
        for command, manifests in by_command.items():
            send(api, command, manifests)
    for each in sequences:
        each.finish()
    unequal = {}
    for each in sequences:
        with_overlays, without = each.stored()
        if with_overlays != without:
            story = tmp_path / f"{each.seed}.json"
            unequal[f"{each.kind}, {' and '.join(each.ways)}: {story}"] = jsonpatch.make_patch(without, with_overlays)  # fmt: skip
    assert not unequal, "\n".join(f"{story}: {patch}" for story, patch in unequal.items())


def send(api, command, manifests):
    """A replace races with the reconciler, and is then sent again, as a person would."""
    while (done := api.kubectl(*command, objects=manifests, check=False)).returncode:
        assert "has been modified" in done.stderr, done.stderr

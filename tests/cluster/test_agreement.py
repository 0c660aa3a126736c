"""What `diff` predicts is what the real apply then does, and `explain` names who set each field.

CASES=500 runs more of them, and SEED=7 others.
"""

import json
import os
import random
import re
from collections import Counter
from functools import partial

import pytest

from podoverlay.kinds.field_targets import FieldScope
from podoverlay.kinds.registry import catalogue
from podoverlay.merge.leaves import leaves_of
from podoverlay.schema.node import bundled_schema
from podoverlay.spec.paths import format_path
from tests.support.api import Api, Refusal, eventually
from tests.support.builders import (
    INLINE_PATCHES,
    PATCH,
    QUEUE,
    SKIP,
    USE,
    annotate,
    as_workload,
    fresh,
    overlay,
    ray_cluster,
    ray_job,
    ray_service,
    ray_spec,
    template,
    volcano_job,
    y,
)
from tests.support.clusters import refuse_template_changes, team_login
from tests.support.commands import in_this_process
from tests.support.kinds import CATALOGUE, catalogued

CASES, SEED = int(os.environ.get("CASES", 15)), int(os.environ.get("SEED", 0))
# Cases in one namespace build on each other, so that later ones meet held and mixed workloads.
IN_A_ROW = 5
NAMES = ("ant", "bee", "cat")
TEAMS = "get,list:rayclusters,rayjobs,rayservices,jobs.batch.volcano.sh,namespaces,pto", "create,patch:pto"  # fmt: skip

# Each value holds its overlay's name, so the stored templates themselves say who set it.
PATCHES = [
    "template: {spec: {nodeSelector: {pool: %s}}}",
    "template: {spec: {tolerations: [{key: %s, operator: Exists}]}}",
    "template: {metadata: {labels: {owner: %s}}}",
    "mainContainer: {env: [{name: LEVEL, value: %s}]}",
    "allContainers: {workingDir: /%s}",
    "mainContainer: {image: %s}",
    "template: {spec: {containers: [{name: logs, image: %s}]}}",
    "template: {spec: {dnsConfig: {searches: [%s.example.com], nameservers: []}}}",
    # It breaks a pod that lacks the volume.
    "mainContainer: {volumeMounts: [{name: data, mountPath: /%s}]}",
]
FIELDS = ["", "", "workload: {metadata: {labels: {owner: %s}}}", "workload: {metadata: {annotations: {owner: %s}}}"]  # fmt: skip
VARIABLES = {
    "tier": "namespaceObject.metadata.labels[?'tier'].orValue('none')",
    "team": "object.metadata.labels['team']",
    "volume": "template.spec.volumes[0].name",
    "image": "container.image",
    "args": "container.?args.orValue([]) + [variables.tier]",
}
COMPUTED_PATCHES = [
    "template: {spec: {nodeSelector: {pool: %s-$(variables.tier)}}}",
    "template: {metadata: {labels: {owner: %s-$(variables.team)}}}, when: \"role.name != 'head'\"",
    "allContainers: {image: %s/$(variables.image)}, containerSelector: {types: [Regular]}",
    "mainContainer: {args: $(variables.args), workingDir: /%s}, when: variables.team == 'a'",
    "mainContainer: {env: [{name: LEVEL, value: %s}]}, when: variables.tier == 't1'",
    "template: {spec: {initContainers: [{name: first, image: %s}]}}, initContainersFirst: true",
    # It fails on a pod that has no volume.
    "mainContainer: {workingDir: /%s/$(variables.volume)}",
    # Another overlay may turn this condition.
    "template: {spec: {subdomain: %s}}, when: has(container.workingDir)",
]
# The last one is refused where it does not fit.
INLINE = [None, None, None, *(it % "own" for it in (PATCHES[0], PATCHES[4], PATCHES[5], PATCHES[6], PATCHES[8]))]  # fmt: skip
OWN = ["", "nodeSelector: {pool: own}", "volumes: [{name: data, emptyDir: {}}]", "tolerations: [{key: spot}]"]  # fmt: skip
SELECTORS = ["", "", "", "matchLabels: {team: a}", "kinds: [RayCluster, VolcanoJob]", "names: [w0, w2]"]  # fmt: skip


def random_controls(draw, name, others):
    """`others` are the overlays that exist. Only the two namespaced ones can replace each other."""
    controls = {
        "required": draw.random() < 0.3,
        "optIn": draw.random() < 0.15,
        "percent": draw.choice([None, None, 100, 60, 30]),
    }
    other = {"ant": "bee", "bee": "ant"}.get(name)
    if other and draw.random() < (0.6 if other in others else 0.1):
        controls["replaces"] = other
        if other in others and draw.random() < 0.8:
            controls |= {key: others[other]["spec"].get(key) for key in ("mode", "required")}
    return {key: value for key, value in controls.items() if value}


def random_overlay(draw, name, namespace, others, kinds):
    """`kinds` are those of the catalogue that its namespace has."""
    computes = draw.random() < 0.5

    def patch():
        return y(
            draw.choice(COMPUTED_PATCHES if computes else PATCHES) % f"{name}-{draw.randrange(3)}"
        )

    spec = patch() | {
        "mode": draw.choice(["Override", "Override", "Default"]),
        "priority": draw.randrange(2),
        "rollout": draw.choice(["Safe", "Safe", "Always", "OnCreate"]),
        "pendingPods": draw.choice(["Keep", "Replace"]),
        "dryRun": draw.random() < 0.15,
        "variables": [{"name": k, "expression": v} for k, v in VARIABLES.items()] * computes,
        "selector": y(draw.choice(SELECTORS)),
        "roles": [{"names": [draw.choice(["head", "small"])], **patch()}][: draw.randrange(2)],
    }
    spec |= random_controls(draw, name, others)
    spec |= y(draw.choice(FIELDS).replace("%s", f"{name}-{draw.randrange(3)}"))
    if kinds:
        spec["selector"]["kinds"] = draw.sample(kinds, len(kinds) - draw.randrange(2))
    elif draw.random() < 0.3:
        spec["roles"].append(
            y(f"roleSpec: {{rayStartParams: {{owner: {name}-{draw.randrange(3)}}}}}")
        )
    if spec["mode"] == "Default":
        spec.pop("required", None)
    if spec["mode"] == "Override" and draw.random() < 0.2:
        spec["remove"] = ["spec.tolerations[key=spot]"]
    spec = {key: value for key, value in spec.items() if value not in ({}, [])}
    if name != "cat":
        return overlay(name, **spec)
    here = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
    return overlay(f"{name}-{namespace}", True, namespaceSelector=here, **spec)


def with_a_patch(draw, holder, patches=INLINE):
    text = draw.choice(patches)
    return annotate(holder, PATCH, text and f"{{{text}}}")


def random_workload(draw, name, kind=None):
    """With the status that its controller would give it."""

    def pod():
        return with_a_patch(draw, template(**y(draw.choice(OWN))), INLINE[:-1])

    labels, ray = {"team": draw.choice("ab")}, {"head": pod(), "workers": {"small": pod()}}
    if kind:
        return catalogued(kind, pod(), pod(), name, labels), None
    obj, status = draw.choice([
        (ray_cluster(name, labels, **ray), None),
        (ray_cluster(name, labels, {SKIP: "ant"}, **ray), None),
        (ray_cluster(name, labels, {USE: "ant,bee"}, **ray), None),
        (ray_cluster(name, labels | QUEUE, suspend=draw.random() < 0.5, **ray), None),
        (ray_service(name, labels, **ray), None),
        (ray_job(name, labels, ray_spec(**ray), suspend=draw.random() < 0.3), {"jobDeploymentStatus": draw.choice(["Initializing", "Running", "Complete"])}),
        (volcano_job(name, {"small": pod()}, labels), None),
        (volcano_job(name, {"small": pod()}, labels), {"state": {"phase": "Running"}}),
    ])  # fmt: skip
    return obj, status


def run(login, namespace, *arguments, stdin=(), codes=(0, 1)):
    place = ["-n", namespace, "--kubeconfig", str(login), "-o", "json"]
    done = in_this_process(*arguments, *place, stdin="\n".join(map(json.dumps, stdin)), expect=None)
    assert done.returncode in codes, done.stderr
    return json.loads(done.stdout), done.returncode


def fields(obj):
    """Of those beside the templates, only the ones that these overlays set."""
    return {
        (role, format_path(path)): value
        for role, target in as_workload(obj).with_fields(FieldScope({})).targets.items()
        for path, (value, _) in leaves_of(target.value, target, bundled_schema()).items()
        if not target.fields or path[-1] == "owner"
    }


def by_field(groups):
    return {(role, it["path"]): it for g in groups for role in g["roles"] for it in g["fields"]}


def overlay_id(manifest):
    return "cluster/" * manifest["kind"].startswith("Cluster") + manifest["metadata"]["name"]


class Namespace:
    def __init__(self, api, draw, team, kinds):
        self.api, self.draw, self.team, self.kinds = api, draw, team, kinds
        self.overlays, self.files, self.seen = {}, {}, Counter()
        api.label_namespace(INLINE_PATCHES)
        for name in draw.sample(NAMES, draw.randrange(3)):
            self.overlays[name] = api.apply(
                random_overlay(draw, name, api.namespace, self.overlays, kinds)
            )
        for number, kind in enumerate(kinds or [None] * 3):
            name = f"w{number}"
            workload, status = random_workload(draw, name, kind)
            if self.creates(with_a_patch(draw, workload)):
                self.files[name] = workload
                if status:
                    api.set_status(workload, **status)
        self.rest()

    def creates(self, workload):
        """Unless a required overlay or its own patch refuses it, which `diff` says in the same words."""
        api = self.api
        predicted, code = run(api.kubeconfig, api.namespace, "diff", "-f", "-", stdin=[workload], codes=(0, 1, 2))  # fmt: skip
        refusals = predicted["workloads"][0]["refusals"]
        assert (code == 2) == bool(refusals)
        if not refusals:
            return api.apply(workload)
        with pytest.raises(Refusal) as refusal:
            api.apply(workload)
        assert refusal.value.message.endswith("; and ".join(refusals))
        self.seen["refused"] += 1
        return False

    def rest(self):
        """Until the operator has nothing left to do, which the commands have no say in."""
        barrier = overlay("barrier", selector={"names": [f"none-{self.draw.random()}"]}, mainContainer={"tty": True})  # fmt: skip
        self.api.settled(self.api.apply(barrier))
        for manifest in self.overlays.values():
            self.api.settled(manifest)

    def one_case(self):
        api, draw, name = self.api, self.draw, self.draw.choice(NAMES)
        deletes = name in self.overlays and draw.random() < 0.3
        manifest = (
            self.overlays[name]
            if deletes
            else random_overlay(draw, name, api.namespace, self.overlays, self.kinds)
        )
        as_team = name != "cat" and draw.random() < 0.3
        login = self.team if as_team else api.kubeconfig
        # As in a pull request, the workloads that are already applied may be among the files.
        files = [manifest] * (not deletes) + [*self.files.values()] * (draw.random() < 0.3)
        arguments = ["--delete", f"{manifest['kind']}/{manifest['metadata']['name']}"] * deletes
        before = {key: fields(api.get(obj)) for key, obj in self.files.items()}
        predicted, code = run(login, api.namespace, "diff", *arguments, *["-f", "-"] * bool(files), stdin=files)  # fmt: skip
        assert code == any(it["changed"] for it in predicted["workloads"])
        assert len(predicted["workloads"]) == len(self.files)
        self.seen["delete" if deletes else "edit" if name in self.overlays else "create"] += 1
        self.seen["as a team"] += as_team
        self.seen.update(manifest["spec"].keys() & {"variables", "required", "optIn", "replaces", "percent"})  # fmt: skip

        if deletes:
            api.delete(self.overlays.pop(name))
        for obj in files:
            api.apply(obj)
        self.overlays |= {} if deletes else {name: manifest}
        self.rest()
        eventually(lambda: self.agrees(predicted["workloads"], before, as_team), 20)
        for obj in self.files.values():
            self.check_explain(obj, login)

    def relabel(self):
        """Computed values follow the namespace's label, and a file of it previews that."""
        api, labels = self.api, {"tier": f"t{self.draw.randrange(3)}"}
        file = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": api.namespace, "labels": labels}}  # fmt: skip
        before = {key: fields(api.get(obj)) for key, obj in self.files.items()}
        predicted, _ = run(api.kubeconfig, api.namespace, "diff", "-f", "-", stdin=[file])
        api.label_namespace(labels)
        self.rest()
        eventually(lambda: self.agrees(predicted["workloads"], before, as_team=False), 20)
        self.seen["relabel"] += 1

    def repatch(self):
        """An author edits the patch of a workload whose templates may change."""
        api, may_change = self.api, ("RayCluster", "RayService", "Deployment", "CronJob")
        for name in [k for k, it in self.files.items() if it["kind"] in may_change][:1]:
            file = with_a_patch(self.draw, fresh(self.files[name]))
            before = {key: fields(api.get(obj)) for key, obj in self.files.items()}
            predicted, code = run(api.kubeconfig, api.namespace, "diff", "-f", "-", stdin=[file], codes=(0, 1, 2))  # fmt: skip
            if code == 2:
                with pytest.raises(Refusal) as refusal:
                    api.apply(file)
                assert refusal.value.message.endswith("; and ".join(predicted["workloads"][0]["refusals"]))  # fmt: skip
                continue
            self.files[name] = file
            api.apply(file)
            self.rest()
            eventually(partial(self.agrees, predicted["workloads"], before, as_team=False), 20)
            self.seen["repatch"] += 1

    def agrees(self, predicted, before, as_team):
        for each in predicted:
            old, new = before[each["name"]], fields(self.api.get(self.files[each["name"]]))
            real = {key: new.get(key) for key in old | new if old.get(key) != new.get(key)}
            assert {key: it.get("after") for key, it in by_field(each["roles"]).items()} == real
            assert each["changed"] == bool(real)
        for manifest in self.overlays.values():
            if not (as_team and manifest["kind"].startswith("Cluster")):
                self.check_status(manifest, predicted)
        self.seen.update(
            it["reason"] or it["state"] for each in predicted for it in each["overlays"]
        )
        self.seen["changed"] += sum(each["changed"] for each in predicted)
        return True

    def check_status(self, manifest, predicted):
        status = self.api.get(manifest)["status"]
        said = {each["name"]: it for each in predicted for it in each["overlays"] if it["overlay"] == overlay_id(manifest)}  # fmt: skip
        states = ("applied", "pending", "held", "skipped")
        assert +Counter({it: status[it] for it in states}) == Counter(it["state"] for it in said.values()), (status, said)  # fmt: skip
        listed = {it["name"]: (it["state"], it["reason"], it["message"]) for it in status["workloads"] if it["reason"] != "Conflict"}  # fmt: skip
        assert listed == {k: (it["state"], it["reason"], it["message"]) for k, it in said.items() if it["reason"] not in ("", "Replaced")}  # fmt: skip

    def check_explain(self, authored, login):
        reference = as_workload(authored).kind.name, authored["metadata"]["name"]
        explained = by_field(run(login, self.api.namespace, "explain", *reference)[0]["roles"])
        # As the API server defaults it, with no overlay.
        bare = authored | {"metadata": {"name": "bare", "namespace": "kube-system"}}
        own, stored = fields(self.api.try_out(bare)), fields(self.api.get(authored))
        real = {key: stored.get(key) for key in own | stored if own.get(key) != stored.get(key)}
        # In its own kinds, the API server gives an added container its defaults.
        real = {k: it for k, it in real.items() if not re.search(r"\[name=logs\]\.(imagePull|termination)", k[1])}  # fmt: skip
        assert {key: it.get("value") for key, it in explained.items()} == real
        for (_, path), field in explained.items():
            setters = [name for name in NAMES if f"{name}-" in f"{path} {field.get('value')}"]
            if setters:
                # A value that is built on another's has its own name in front.
                first = min(setters, key=f"{field.get('value')} {path}".find)
                assert field["overlay"].removeprefix("cluster/")[:3] == first, field
                self.seen["explained"] += 1


def run_row(api, login, row, record_property, kinds=(), cases=IN_A_ROW):
    draw = random.Random(row)
    place = Namespace(Api(api.kubeconfig, api.namespace), draw, login, kinds)
    try:
        for _ in range(cases):
            place.one_case()
            if draw.random() < 0.3:
                place.relabel()
            if draw.random() < 0.4:
                place.repatch()
    finally:
        record_property("seen", json.dumps(place.seen))
        if "cat" in place.overlays:
            api.delete(place.overlays["cat"])


@pytest.mark.parametrize("row", range(SEED * 1000, SEED * 1000 + CASES // IN_A_ROW))
def test_diff_and_explain_agree_with_the_cluster(api, cluster, tmp_path, row, record_property):
    if row % 2:
        refuse_template_changes(api)
    run_row(api, team_login(api, cluster.plane, tmp_path, *TEAMS), row, record_property)


@pytest.mark.usefixtures("catalogue_on")
@pytest.mark.parametrize("row", range(SEED * 1000, SEED * 1000 + CASES // IN_A_ROW))
def test_they_agree_over_the_catalogue(api, cluster, tmp_path, row, record_property):
    """Any three rows in turn have every kind."""
    kinds = CATALOGUE[row % 3 :: 3]
    names = ",".join(catalogue()[kind].resource.crd_name for kind in kinds)
    login = team_login(api, cluster.plane, tmp_path, f"get,list:{names}", *TEAMS)
    run_row(api, login, row, record_property, kinds, cases=3)

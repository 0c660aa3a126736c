"""Overlay edits, canaries, author edits, inline patches, labels, presets, re-applies and Kueue, in any order, on every kind."""

import json
import os
from functools import partial

import jsonpatch
import pytest
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from podoverlay.kinds.field_targets import FieldScope
from podoverlay.names import INLINE
from podoverlay.tree import dig, labels_of, with_values
from tests.support import queue
from tests.support.builders import (
    BATCH_JOBS,
    HOST_ACCESS,
    INLINE_PATCHES,
    PATCH,
    QUEUE,
    USE,
    annotate,
    applied,
    as_workload,
    batch_job,
    edited,
    fresh,
    main_of,
    pod_of,
    pods,
    pool,
    ray_cluster,
    ray_job,
    ray_service,
    ray_spec,
    volcano_job,
)
from tests.support.builders import meaning as templates_meaning
from tests.support.kinds import CATALOGUE, catalogued
from tests.support.steps import (
    assessed,
    compiled,
    context,
    create,
    lacking,
    record_of,
    settled,
    undone,
    update,
)
from tests.support.strategies import (
    SEEDED,
    check_what_expressions_saw,
    inline_patches,
    one_of,
    overlays,
    templates,
)

EXAMPLES = int(os.environ.get("EXAMPLES", "12"))
NAMES = st.sampled_from("pqr")
ROLES = st.sampled_from(["small", "big", "huge"])
PATCHES = NAMES.flatmap(lambda name: overlays(name, ("Safe", "Always", "OnCreate")))
CONTROLS = st.fixed_dictionaries(
    {},
    optional={
        "required": st.just(True),
        "optIn": st.sampled_from([False, True]),
        "percent": st.sampled_from([100, 60, 30]),
    },
)
LABELS = HOST_ACCESS | BATCH_JOBS | INLINE_PATCHES
BUILDERS = {
    "RayCluster": lambda a, b: ray_cluster(head=a, workers={"small": b}),
    "RayJob": lambda a, b: ray_job(cluster=ray_spec(a, {"small": b})),
    "RayService": lambda a, b: ray_service(head=a, workers={"small": b}),
    "VolcanoJob": lambda a, b: volcano_job(tasks={"big": a, "small": b}),
    "BatchJob": lambda _, b: batch_job(pod=b),
    **{kind: partial(catalogued, kind) for kind in CATALOGUE},
}
# The fields beside the templates that overlays and authors may set.
FIELDS = st.fixed_dictionaries(
    {},
    optional={
        "workload": one_of(
            "metadata: {labels: {team: x, cost: x}}",
            "metadata: {annotations: {note: z}}, spec: {extra: {level: 0, steps: []}}",
            "spec: {extra: {level: 7, steps: [z]}}",
        ),
        "role": one_of(
            "roleSpec: {extra: {level: 7}}",
            "roleSpec: {extra: {steps: [x]}, more: false}",
            """roleSpec: {extra: {level: 8}}, when: "container.image != 'c'" """,
        ),
    },
)


def role_list(obj):
    """The list of roles, and the field that names each."""
    source = as_workload(obj).kind.roles[-1]
    return dig(obj, *source.path), source.name_from[0]


def meaning(obj):
    """Of its templates, and of the fields beside them."""
    targets = as_workload(obj).with_fields(FieldScope({})).targets
    return templates_meaning(obj) | {key: it.value for key, it in targets.items() if it.fields}


def difference(one, other):
    """As a patch, which a failure shows better than two whole workloads."""
    sides = ({key: it for key, it in meaning(obj).items() if it} for obj in (one, other))
    return jsonpatch.make_patch(*sides).patch


def recorded_labels(version):
    inputs = json.loads(version.inputs or "{}")
    places = ("object", "team"), ("namespaceObject", "tier")
    return tuple(labels_of(inputs.get(root)).get(key, "none") for root, key in places)


def patches_of(version):
    return version.id, version.digest.partition(".")[0]


def in_its_place(manifest, version):
    """A plain overlay that merges as this version does."""
    dropped = ("required", "optIn", "percent", "replaces")
    spec = {key: value for key, value in manifest["spec"].items() if key not in dropped}
    spec["priority"] = version.content.priority
    return manifest | {"metadata": {"name": version.replaces or version.name}, "spec": spec}


def as_recorded(manifest, version):
    """With only what the record holds, and the labels that it keeps written into its variables."""
    body = fresh(version.content.body)
    labels = dict(zip(("team", "tier"), recorded_labels(version), strict=True))
    spec = {key: manifest["spec"][key] for key in ("mode", "selector")}
    for patch in body["patches"]:
        is_top_level = "workload" in patch
        spec.update(patch) if is_top_level else spec.setdefault("roles", []).append(patch)
    for variable in body.get("variables", ()):
        if variable["name"] in labels:
            variable["expression"] = repr(labels[variable["name"]])
    more = {key: body[key] for key in ("variables", "when") if key in body}
    return manifest | {"spec": {"roles": [{"names": ["none"], **pool()["spec"]}]} | spec | more}


class OverTime(RuleBasedStateMachine):
    """`git` is what the author means. Authors and overlays never use the same value, since these
    updates show no manifest. tests/cluster/test_twins.py has those that do."""

    def __init__(self, kind):
        super().__init__()
        self.kind, self.overlays, self.manifests = kind, {}, {}
        self.is_admitted, self.labels = False, LABELS

    @initialize(first=templates(), second=templates(), queued=st.booleans())
    def start(self, first, second, queued):
        # Two roles that are stored alike can't be told apart by their content.
        first["spec"]["hostname"], second["spec"]["hostname"] = "first", "second"
        self.git = BUILDERS[self.kind](first, second)
        self.described = as_workload(self.git).kind
        self.queued = queued and bool(self.described.suspend_field)
        if self.queued:
            self.git["metadata"]["labels"] = dict(QUEUE)
            queue.suspending(self.git, True)
        self.stored = self.kueues_copy = create(self.git).obj
        self.accepted = fresh(self.git)

    def store(self, obj):
        def compared_by_kueue(it):
            return {k: (pod["containers"], pod.get("tolerations")) for k, pod in pods(it).items()}

        if not self.is_admitted and compared_by_kueue(obj) != compared_by_kueue(self.stored):
            self.kueues_copy = obj
        self.stored = obj

    def send(self, obj):
        first = update(obj, self.stored, *self.overlays.values(), labels=self.labels)
        assert not [warning for warning in first.warnings if "recognised" in warning]
        sides = self.git, self.accepted
        is_edit = meaning(sides[0]) != meaning(sides[1]) or labels_of(sides[0]) != labels_of(
            sides[1]
        )
        if first.refusals:
            assert is_edit or sides[0]["metadata"] != sides[1]["metadata"], first.refusals
            self.git = fresh(self.accepted)
            return
        if labels_of(sides[0]) != labels_of(sides[1]):
            missing = lacking(first.obj, *self.overlays.values(), labels=self.labels)
            skipped = [it for it in map(first.outcomes.get, missing) if it.state == "skipped"]
            assert all(it.reason == "Replaced" for it in skipped)
        self.accepted = fresh(self.git)
        again = update(first.obj, self.stored, *self.overlays.values(), labels=self.labels)
        assert not difference(again.obj, first.obj), "a second call changes nothing"
        assert not again.refusals
        self.store(first.obj)

    def edit_both(self, change):
        change(self.git)
        self.send(edited(self.stored, change))

    def may_edit(self):
        """Kueue would evict it, and a batch Job's template can't change."""
        return self.kind != "BatchJob" and not self.is_admitted

    def may_edit_a_list(self):
        return self.may_edit() and self.described.roles[-1].name_from

    @rule(patch=PATCHES, controls=st.just({}) | CONTROLS, fields=st.just({}) | FIELDS)
    def put_overlay(self, patch, controls, fields=()):
        patch["spec"] |= {"selector": {"kinds": [self.kind]}, **controls}
        if patch["spec"]["mode"] == "Default":
            patch["spec"].pop("required", None)
        patch["spec"]["roles"][0]["names"] += ["job", "pod", "worker"] * (
            not self.kind.startswith("Ray")
        )
        if "workload" in fields:
            patch["spec"]["workload"] = fields["workload"]
        if "role" in fields:
            patch["spec"]["roles"].append(fields["role"])
        self.overlays[patch["metadata"]["name"]] = patch
        for live in context(self.overlays.values()).index:
            self.manifests[patches_of(live.version)] = self.overlays[live.version.name]

    @precondition(lambda self: self.overlays)
    @rule(
        patch=PATCHES, controls=CONTROLS, which=st.integers(0, 2), is_required_alike=st.booleans()
    )
    def put_canary(self, patch, controls, which, is_required_alike):
        """Mostly of the kind and mode that it takes to replace the other."""
        name, other = list(self.overlays.items())[which % len(self.overlays)]
        if patch["metadata"]["name"] == name:
            patch["metadata"]["name"] = "pqr"["pqr".index(name) - 1]
        patch["kind"] = other["kind"]
        if not patch["spec"].get("remove"):
            patch["spec"]["mode"] = other["spec"]["mode"]
        if is_required_alike:
            controls["required"] = other["spec"].get("required", False)
        self.put_overlay(patch, controls | {"replaces": name})

    @rule(names=st.sets(NAMES))
    def ask_for_presets(self, names):
        wish = {USE: ",".join(sorted(names))}
        self.edit_both(lambda obj: obj["metadata"].setdefault("annotations", {}).update(wish))

    @precondition(may_edit)
    @rule(text=st.none() | inline_patches())
    def patch_the_workload(self, text):
        self.edit_both(lambda obj: annotate(obj, PATCH, text))

    # An eviction brings back a template's annotations as Kueue last copied them.
    @precondition(lambda self: self.may_edit() and not self.queued)
    @rule(text=st.none() | inline_patches(on_a_template=True), preset=st.none() | NAMES)
    def patch_a_template(self, text, preset):
        def change(obj):
            pod = [*queue.templates_of(obj).values()][-1]
            annotate(annotate(pod, PATCH, text), USE, preset)

        self.edit_both(change)

    @rule(name=NAMES)
    def delete_overlay(self, name):
        self.overlays.pop(name, None)

    @rule()
    def reconcile(self):
        anew = create(self.git, *self.overlays.values(), labels=self.labels)
        if self.kind != "BatchJob":
            before = record_of(self.stored).versions
            self.store(settled(self.stored, *self.overlays.values(), labels=self.labels))
            had, has, should = (
                {version.slot for version in versions if version.id not in anew.merged.left_out}
                for versions in (before, record_of(self.stored).versions, anew.merged.versions.values())
            )  # fmt: skip
            # One whose `replaces` was edited may be held in its former place.
            moved = {it.version.slot for it in context(self.overlays.values()).index if it.id in applied(self.stored)}  # fmt: skip
            assert anew.merged.left_out or had & should <= has | moved, "none loses both of a pair"
        elif not self.is_admitted and not anew.refusals:
            self.stored = self.kueues_copy = anew.obj

    def may_reset(self):
        """On a workload that had no overlay when it was admitted, we keep nothing for Kueue."""
        results = record_of(self.stored).targets.values()
        return not self.is_admitted or any(result.queue_added for result in results)

    @precondition(may_reset)
    @rule(keeps_annotations=st.booleans())
    def reapply(self, keeps_annotations):
        before = self.stored
        self.send(before | {"spec": fresh(self.git["spec"])} if keeps_annotations else self.git)
        assert self.stored == before

    @precondition(lambda self: self.kind.startswith("Ray") and self.may_reset())
    @rule()
    def half_reset(self):
        def reset(obj):
            role_list(obj)[0][:] = fresh(role_list(self.git)[0])

        before = self.stored
        self.send(edited(before, reset))
        assert self.stored == before

    @precondition(may_edit_a_list)
    @rule(name=ROLES, pod=templates())
    def commit_to_git(self, name, pod):
        """It replaces a role, or adds one. With no manifest, undo can't see Git drop what was removed."""
        if not self.something_is_removed():
            entries, field = role_list(self.git)
            pod["spec"]["hostname"] = name
            entries[:] = [entry for entry in entries if entry[field] != name]
            entries.append(with_values({field: name}, [(self.described.roles[-1].template, pod)]))
            self.send(self.stored | {"spec": fresh(self.git["spec"])})

    @precondition(may_edit)
    @rule(value=st.sampled_from("cd"))
    def edit_in_place(self, value):
        def change(obj):
            pod_of(obj).setdefault("nodeSelector", {})["zone"] = value
            main_of(obj).update(image=value, args=[value])

        self.edit_both(change)

    @precondition(may_edit)
    @rule(level=st.sampled_from([1, 2]))
    def edit_fields(self, level):
        self.edit_both(lambda obj: obj["spec"].setdefault("extra", {}).update(level=level))

    @precondition(may_edit_a_list)
    @rule(name=ROLES, how=st.sampled_from(["rename", "copy", "remove", "reorder", "swap"]))
    def rearrange_roles(self, name, how):
        # A swap of two roles that are written alike looks like a reset of one and an edit of the other.
        written, path = role_list(self.git)[0], self.described.roles[-1].template
        are_unlike = dig(written[0], *path) != dig(written[-1], *path)

        def change(obj):
            entries, field = role_list(obj)
            is_free = all(entry[field] != name for entry in entries)
            if how == "rename" and is_free:
                entries[0][field] = name
            elif how == "copy" and is_free:
                entries.insert(0, fresh(entries[-1]) | {field: name})
            elif how == "remove" and len(entries) > 1:
                entries.pop(0)
            elif how == "reorder":
                entries.reverse()
            elif how == "swap" and are_unlike:
                entries[0][field], entries[-1][field] = entries[-1][field], entries[0][field]

        self.edit_both(change)

    @rule(value=st.sampled_from("cd"))
    def relabel(self, value):
        self.edit_both(lambda obj: obj["metadata"].setdefault("labels", {}).update(team=value))

    @rule(value=st.sampled_from("ef"))
    def relabel_namespace(self, value):
        self.labels = LABELS | {"tier": value}

    @precondition(lambda self: self.queued)
    @rule()
    def admit_or_evict(self):
        queue.suspending(self.git, self.is_admitted)
        if self.is_admitted:
            self.send(queue.evicted(self.stored, self.kueues_copy))
            self.is_admitted = False
        else:
            self.is_admitted, sent = True, queue.admitted(self.stored)
            self.send(sent)
            assert self.stored["spec"] == sent["spec"]

    def something_is_removed(self):
        versions = record_of(self.stored).versions
        return any(patch.remove for version in versions for patch in version.content.patches)

    def without_kueues(self):
        def take_out(obj):
            for pod in pods(obj).values():
                pod["tolerations"].remove(queue.FLAVOR_TOLERATION)
                del pod["nodeSelector"]["flavor"]

        return edited(self.stored, take_out) if self.is_admitted else self.stored

    @invariant()
    def undoing_gives_what_the_author_last_wrote(self):
        assert not difference(undone(self.without_kueues()), self.git)
        assert applied(self.stored) or meaning(self.without_kueues()) == meaning(self.git)

    @invariant()
    def expressions_saw_what_the_author_last_wrote(self):
        check_what_expressions_saw(self.stored, self.git)

    @invariant()
    def status_is_true_of_the_stored_object(self):
        outcomes = assessed(self.stored, *self.overlays.values(), labels=self.labels).outcomes
        carried = {version.id: version for version in record_of(self.stored).versions}
        assert carried.keys() <= outcomes.keys()
        assert len({(it.slot, bool(it.replaces)) for it in carried.values()}) == len(carried)
        live = {compiled(each).id: each for each in self.overlays.values()}
        today = context(self.overlays.values())
        if not carried.pop(INLINE, None) and INLINE in outcomes:
            return  # it waits, or no longer fits
        for overlay in (key for key in carried if outcomes[key].state == "applied"):
            assert carried[overlay].merges_like(today.live(overlay).version, but_for_inputs=True)
            wanted = live[overlay]["spec"]["roles"][0]["template"]["metadata"]["labels"]
            for key, pod in queue.templates_of(self.stored).items():
                if key.endswith(("small", "job", "pod", "orker")) and not carried[overlay].presets:
                    assert wanted.keys() <= labels_of(pod).keys()
        assert not {"Pruned", "Overwritten"} & {outcome.reason for outcome in outcomes.values()}
        is_plain = len({it.slot for it in carried.values()}) == len(carried)
        versions = record_of(self.stored).versions
        if is_plain and all(
            it.only_roles is None and not (it.newer or it.presets) for it in versions
        ):
            # What is called applied must be what today's labels give.
            manifests = [
                in_its_place(live[key] if outcomes[key].state == "applied" else as_recorded(self.manifests[patches_of(it)], it), it)
                for key, it in carried.items()
            ]  # fmt: skip
            anew = create(self.git, *manifests, labels=self.labels).obj
            assert not difference(self.without_kueues(), anew)


@pytest.mark.parametrize("kind", BUILDERS)
def test_over_time(kind):
    # Shrinking a failure of this size takes many minutes.
    # The catalogue's kinds share all their code, so each gets a share of the examples.
    count = EXAMPLES // 4 if kind in CATALOGUE else EXAMPLES
    steps = settings(SEEDED, max_examples=count, stateful_step_count=30, phases=[Phase.generate])
    run_state_machine_as_test(seed(kind)(lambda: OverTime(kind)), settings=steps)

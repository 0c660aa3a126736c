"""Overlay edits, author edits and re-applies, in any order."""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from tests.builders import (
    applied,
    edited,
    fresh,
    main_of,
    meaning,
    pod_of,
    ray_cluster,
)
from tests.pure.steps import create, reconcile, record_of, undone, update
from tests.pure.strategies import SEEDED, overlays, templates

NAMES = st.sampled_from("pqr")


class OverTime(RuleBasedStateMachine):
    """Authors and overlays never use the same value, since undo can't see Git adopt one."""

    @initialize(head=templates(), worker=templates())
    def start(self, head, worker):
        self.overlays = {}
        self.git = ray_cluster(head=head, workers={"small": worker})
        self.stored = create(self.git).obj

    def send(self, obj):
        first = update(obj, self.stored, *self.overlays.values()).obj
        assert meaning(update(first, self.stored, *self.overlays.values()).obj) == meaning(first)
        self.stored = first

    @rule(patch=NAMES.flatmap(lambda name: overlays(name, ("Safe", "Always", "OnCreate"))))
    def put_overlay(self, patch):
        self.overlays[patch["metadata"]["name"]] = patch

    @rule(name=NAMES)
    def delete_overlay(self, name):
        self.overlays.pop(name, None)

    @rule()
    def reconcile(self):
        self.stored = reconcile(self.stored, *self.overlays.values()).obj
        assert reconcile(self.stored, *self.overlays.values()).moved == []

    @rule(keeps_annotations=st.booleans())
    def reapply(self, keeps_annotations):
        before = self.stored
        self.send(before | {"spec": fresh(self.git["spec"])} if keeps_annotations else self.git)
        assert self.stored == before

    @rule(worker=templates())
    def commit_to_git(self, worker):
        # Nor can undo see Git drop what an overlay had removed.
        if not self.something_is_removed():
            self.git["spec"]["workerGroupSpecs"][0]["template"] = worker
            self.send(self.stored | {"spec": fresh(self.git["spec"])})

    @rule(value=st.sampled_from("cd"))
    def edit_in_place(self, value):
        def change(obj):
            pod_of(obj).setdefault("nodeSelector", {})["zone"] = value
            main_of(obj).update(image=value, args=[value])

        change(self.git)
        self.send(edited(self.stored, change))

    @rule(value=st.sampled_from("cd"))
    def relabel(self, value):
        for obj in (self.git, changed := fresh(self.stored)):
            obj["metadata"]["labels"] = {"team": value}
        self.send(changed)

    def something_is_removed(self):
        versions = record_of(self.stored).versions
        return any(patch.remove for version in versions for patch in version.content.patches)

    @invariant()
    def undoing_gives_what_the_author_last_wrote(self):
        assert meaning(undone(self.stored)) == meaning(self.git)
        assert applied(self.stored) or meaning(self.stored) == meaning(self.git)


TestOverTime = OverTime.TestCase
TestOverTime.settings = settings(SEEDED, max_examples=120, stateful_step_count=20)

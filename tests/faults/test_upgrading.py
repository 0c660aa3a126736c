"""Today's operator starts on what earlier commits stored, and keeps what they offered."""

import click
import pytest
import yaml

from podoverlay.cli.main import commands
from podoverlay.engine.record.codec import record_json
from podoverlay.tree import dig, labels_of
from tests.support.api import eventually
from tests.support.builders import (
    BATCH_JOBS,
    ROOT,
    applied,
    cluster_of,
    edited,
    first_release_cluster,
    main_of,
    meaning,
    pod_of,
    pods,
    release_9522dac,
)
from tests.support.clusters import webhooks_pass_over
from tests.support.steps import record_of
from tools.generate import CHART, render_chart

BEFORE = first_release_cluster()
OVERLAYS = {each["metadata"]["name"]: each for each in BEFORE["overlays"]}
AUTHORED = {each["metadata"]["name"]: each for each in BEFORE["authored"]}
# By overlay, how it stands on its one workload, where today's rules differ.
OUTDATED = {
    "head-port": "applied",
    **dict.fromkeys(("shared-port-name", "pod-selector", "autoscaler-volume"), "held"),
    **dict.fromkeys(("needs-a", "needs-b"), "held"),
}


@pytest.fixture
def stored(api, deployment):
    """By name. No replica runs yet."""
    api.label_namespace(BATCH_JOBS)
    with webhooks_pass_over(api):
        for each in OVERLAYS.values():
            api.set_status(api.create(each), **each["status"])
        return {
            each["metadata"]["name"]: eventually(lambda: api.create(each))  # noqa: B023
            for each in BEFORE["stored"]
        }


def written(obj):
    return obj["spec"], applied(obj), obj["metadata"]["generation"]


def test_nothing_changes_and_later_edits_and_undo_are_exact(api, deployment, stored):
    replica = deployment.start()
    for name, state in OUTDATED.items():
        status = api.settled(OVERLAYS[name], rulesVersion=1 if state == "held" else 3, matched=1)
        assert [(it["state"], it["reason"]) for it in status["workloads"]] == [(state, "Outdated")]
    for name in ("team", "defaults"):
        api.settled(OVERLAYS[name], applied=4)
    for name, before in stored.items():
        assert written(api.get(before)) == written(before), name
        relabelled = api.patch(before, {"metadata": {"annotations": {"podoverlay.dev/applied": None}}})  # fmt: skip
        assert written(relabelled) == written(before), name
    served = replica.fetch("/metrics")
    assert [name for name in BEFORE["metrics"] if f"# TYPE {name} " not in served] == []

    # An edit to an overlay, and one to a role, each give what a new workload would get.
    for name in OUTDATED:
        api.patch(OVERLAYS[name], {"spec": {"priority": 1}})
    change = {"op": "replace", "path": "/spec/template/spec/nodeSelector/pool", "value": "new"}
    api.patch(OVERLAYS["team"], [change])
    for name in (*OUTDATED, "team"):
        status = api.settled(OVERLAYS[name], rulesVersion=3, held=0, skipped=0)
        assert "Outdated" not in str(status["workloads"])
    authored = dict(AUTHORED)
    authored["cluster"] = edited(AUTHORED["cluster"], lambda obj: main_of(obj).update(image="b"))
    api.edit(stored["cluster"], lambda obj: main_of(obj).update(image="b"))
    for name in stored.keys() - {"batch"}:
        anew = edited(authored[name], lambda obj: obj["metadata"].update(generateName=name, name="new"))  # noqa: B023  # fmt: skip
        assert meaning(api.get(stored[name])) == meaning(api.try_out(anew)), name

    for each in OVERLAYS.values():
        api.delete(each)
    for name in stored.keys() - {"batch"}:
        eventually(lambda: not applied(api.get(stored[name])))  # noqa: B023
        assert meaning(api.get(stored[name])) == meaning(authored[name]), name
    # A batch Job is undone when it is created again.
    [job] = [each for each in BEFORE["stored"] if each["metadata"]["name"] == "batch"]
    copy = api.try_out(edited(job, lambda obj: obj["metadata"].update(name="copy")))
    fresh = api.try_out(edited(AUTHORED["batch"], lambda obj: obj["metadata"].update(name="copy")))
    assert (applied(copy), pod_of(copy)) == ([], pod_of(fresh))


def test_every_command_keeps_its_flags():
    for name, flags in BEFORE["flags"].items():
        options = [it for it in commands.commands[name].params if isinstance(it, click.Option)]
        assert set(flags) <= {flag for it in options for flag in (*it.opts, *it.secondary_opts)}


def test_the_chart_keeps_its_values(tmp_path):
    def paths(values, above=()):
        for key, value in values.items():
            yield (*above, key)
            yield from paths(value, (*above, key)) if isinstance(value, dict) else ()

    today = yaml.safe_load((CHART / "values.yaml").read_text())
    assert [path for path in paths(BEFORE["values"]) if dig(today, *path) is None] == []
    (tmp_path / "values.yaml").write_text(yaml.safe_dump(BEFORE["values"] | {"replicas": 7}))
    assert "replicas: 7" in render_chart(f"--values={tmp_path / 'values.yaml'}")


def test_what_9522dac_stored_keeps_its_templates_and_is_edited_and_undone_exactly(api, deployment):
    release = release_9522dac()
    pairs = [it for it in zip(release["authored"], release["stored"], strict=True) if it[0]["kind"] != "Deployment"]  # fmt: skip
    with webhooks_pass_over(api):
        overlays = [api.create(each) for each in release["overlays"]]
        before = [eventually(lambda: api.create(stored)) for _, stored in pairs]  # noqa: B023
    deployment.start()
    reasons = {(it["name"], it["reason"]) for each in overlays for it in api.settled(each)["workloads"]}  # fmt: skip
    assert reasons == {("extended", "Outdated"), ("split", "Outdated")}
    assert [api.get(it)["spec"] for it in before] == [it["spec"] for it in before]

    def with_a_new_image(obj):
        for pod in pods(obj).values():
            pod["containers"][0]["image"] = "app:2"

    for authored, stored in pairs:
        with_a_new_image(authored)
        now = eventually(lambda: api.edit(stored, with_a_new_image))  # noqa: B023
        twin = edited(authored, lambda obj: obj["metadata"].update(generateName=obj["metadata"]["name"], name="new"))  # fmt: skip
        assert meaning(now) == meaning(api.try_out(twin))
    for each in overlays:
        api.delete(each)
    for authored, _ in pairs:
        undone = eventually(lambda: not applied(obj := api.get(authored)) and obj)  # noqa: B023
        assert (meaning(undone), labels_of(undone)) == (meaning(authored), labels_of(authored))


def test_the_old_record_of_a_rayjobs_cluster_loses_what_never_reached_it(api, deployment):
    release = release_9522dac()
    [job] = (it for it in release["stored"] if it["kind"] == "RayJob")
    with webhooks_pass_over(api):
        for each in release["overlays"]:
            api.create(each)
        job = eventually(lambda: api.create(job))
        child = api.create(cluster_of(job))
    api.set_status(job, rayClusterName="child")
    assert b"for-others" in record_json(record_of(child))
    deployment.start()
    eventually(lambda: all(b"for-others" not in record_json(record_of(api.get(it))) for it in (job, child)))  # fmt: skip
    assert written(api.get(child)) == written(child)


def test_what_was_stored_before_overlays_composed_stays_until_its_author_edits_it(api, deployment):
    release = yaml.safe_load((ROOT / "tests/fixtures/before-composing.yaml").read_text())
    with webhooks_pass_over(api):
        overlays = [api.create(each) for each in release["overlays"]]
        for each in overlays:
            api.set_status(each, observedGeneration=1, rulesVersion=2, matched=1, applied=1)
        before = [eventually(lambda: api.create(each)) for each in release["stored"]]  # noqa: B023
    deployment.start()
    reasons = {(it["name"], it["reason"]) for each in overlays for it in api.settled(each, rulesVersion=3)["workloads"]}  # fmt: skip
    assert reasons == {(it["metadata"]["name"], "Outdated") for it in before}
    assert [written(api.get(it)) for it in before] == list(map(written, before))

    def with_a_terminal(obj):
        main_of(obj)["tty"] = True

    for authored, stored in zip(release["authored"], before, strict=True):
        with_a_terminal(authored)
        now = eventually(lambda: api.edit(stored, with_a_terminal))  # noqa: B023
        twin = edited(authored, lambda obj: obj["metadata"].update(generateName=obj["metadata"]["name"], name="new"))  # fmt: skip
        assert meaning(now) == meaning(api.try_out(twin))
    assert main_of(api.get(before[0]))["image"] == "m/ray:2.53.0"
    for each in overlays:
        api.delete(each)
    for authored in release["authored"]:
        assert meaning(eventually(lambda: not applied(obj := api.get(authored)) and obj)) == meaning(authored)  # noqa: B023  # fmt: skip

"""A change on its way to a fleet, by `replaces`, `percent` and `dryRun`."""

import json
from collections import Counter

import pytest

from podoverlay.engine.select.match import bucket_of
from tests.support.api import eventually
from tests.support.builders import RECORD, applied, env, pool, pool_of, ray_cluster, volcano_job
from tests.support.commands import on_cluster
from tests.support.pods import changes_of
from tests.support.surroundings import beside_obstacles

FLEET = 200
KINDS = [("ray.io/v1", "RayCluster"), ("batch.volcano.sh/v1alpha1", "Job")]


def canary(**spec):
    return pool("new", "next", replaces="stable", **spec)


def condition(api, manifest, kind="Ready"):
    status = api.settled(manifest)
    return next((it["status"], it["reason"]) for it in status["conditions"] if it["type"] == kind)


class Fleet:
    def __init__(self, api):
        self.api = api
        api.apply(pool("old", "stable"))
        for number in range(FLEET):
            api.create((ray_cluster if number % 4 else volcano_job)(f"w{number}"))
        self.names = set(self.now())

    def now(self):
        return {it["metadata"]["name"]: it for kind in KINDS for it in self.api.list(*kind)}

    def share(self, percent):
        return {it for it in self.names if bucket_of("next", self.api.namespace, it) < percent}

    def history(self, since):
        """Every version that the API server has stored since then, by its own watch."""
        for api_version, kind in KINDS:
            path = self.api.path({"apiVersion": api_version, "kind": kind}, named=False)
            params = {"watch": "true", "resourceVersion": since, "timeoutSeconds": 1}
            for line in self.api.session.get(self.api.server + path, params=params).iter_lines():
                yield json.loads(line)["object"]

    def step(self, manifest, with_canary, written, changed=None, deletes=False):
        """`written` get a new record, and `changed` new templates too. Gives the prediction."""
        api, before, changed = self.api, self.now(), written if changed is None else changed
        since = max(int(it["metadata"]["resourceVersion"]) for it in before.values())
        arguments = ("--delete", "pto/next") if deletes else ("-f", "-")
        done = on_cluster(api, "diff", *arguments, "-o", "json", stdin=[manifest], expect=int(bool(changed)))  # fmt: skip
        predicted = {it["name"]: it for it in json.loads(done.stdout)["workloads"]}
        assert {name for name, it in predicted.items() if it["changed"]} == changed

        (api.delete if deletes else api.apply)(manifest)
        split = {"stable": FLEET - len(with_canary), "next": len(with_canary)}
        for each in [pool(name="stable"), canary()][: 2 - deletes]:
            eventually(lambda each=each: api.settled(each).get("split") == (None if deletes else split))  # fmt: skip
        api.settled(pool(name="stable"), matched=FLEET, applied=split["stable"], skipped=split["next"])  # fmt: skip
        # The operator takes the time of the change off again, as no pod is behind.
        eventually(lambda: not any(map(changes_of, self.now().values())))

        latest, records, specs, writes = dict(before), Counter(), Counter(), Counter()
        for obj in self.history(since):
            name = obj["metadata"]["name"]
            assert applied(obj) in (["stable"], ["next"]) and pool_of(obj) in ("old", "new")
            records[name] += obj["metadata"]["annotations"][RECORD] != latest[name]["metadata"]["annotations"][RECORD]  # fmt: skip
            specs[name] += obj["spec"] != latest[name]["spec"]
            writes[name] += 1
            latest[name] = obj
        assert (+records, +specs) == (Counter(written), Counter(changed))
        assert writes == Counter(written) + Counter(changed)
        assert {name for name, obj in latest.items() if applied(obj) == ["next"]} == with_canary
        for name, obj in latest.items():
            has = [it["overlay"] for it in predicted[name]["overlays"] if it["state"] == "applied"]
            assert has == applied(obj)
            for group in predicted[name]["roles"]:
                assert [it["after"] for it in group["fields"]] == [pool_of(obj)]
        return predicted


@pytest.fixture
def fleet(api):
    yield Fleet(api)
    # Later tests that look at every namespace would have to read them all.
    for api_version, kind in KINDS:
        api.send("DELETE", api.path({"apiVersion": api_version, "kind": kind}, named=False))


def test_the_whole_road_on_200_workloads(api, fleet):
    none = set()
    tenth, half, everyone = map(fleet.share, (10, 50, 100))
    assert none < tenth < half < everyone and len(everyone) == FLEET

    preview = fleet.step(canary(dryRun=True), none, written=none)
    assert all(it["onceDryRunIsOff"] for it in preview.values())
    assert api.settled(canary(), held=FLEET)["workloads"][0]["message"].startswith("would change spec.nodeSelector.pool")  # fmt: skip
    fleet.step(canary(percent=10), tenth, written=tenth)
    assert api.settled(canary(), matched=len(tenth), applied=len(tenth))["workloads"] == []
    assert api.settled(pool(name="stable"))["workloads"] == []
    fleet.step(canary(percent=50), half, written=half - tenth)
    fleet.step(canary(), none, written=half, deletes=True)
    fleet.step(canary(percent=100), everyone, written=everyone)
    fleet.step(pool("new", "stable"), everyone, written=none)
    fleet.step(canary(), none, written=everyone, changed=none, deletes=True)
    assert {pool_of(obj) for obj in fleet.now().values()} == {"new"}


def test_a_canary_says_when_it_has_nothing_to_replace_or_is_stalled(api):
    workload = api.create(ray_cluster())
    api.create(env("stabel"))
    api.create(canary())
    assert 'did you mean \\"stabel\\"' in api.warnings
    assert condition(api, canary()) == ("True", "NothingToReplace")
    assert "there is no stable in namespace" in api.settled(canary(), matched=0)["warnings"][0]

    api.apply(pool("old", "stable"))
    eventually(lambda: condition(api, canary()) == ("True", "InForce"))
    assert "warnings" not in api.settled(canary(), applied=1)
    last = api.create(pool(name="last", replaces="next"))
    assert "a chain is not allowed" in api.warnings
    assert condition(api, last, "Stalled") == ("True", "CannotReplace")

    api.apply(pool("old", "stable", required=True))
    eventually(lambda: condition(api, canary(), "Stalled") == ("True", "CannotReplace"))
    eventually(lambda: "split" not in api.settled(pool(name="stable"), applied=1))
    assert pool_of(api.get(workload)) == "old"


def test_a_pair_that_is_applied_with_its_workload_is_in_force_for_it(api):
    done = api.kubectl("apply", objects=[pool("old", "stable"), canary(), ray_cluster()])
    assert (beside_obstacles(done.stderr), applied(api.get(ray_cluster()))) == ([], ["next"])


def test_turning_dry_run_on_warns(api):
    api.apply(pool())
    assert "new workloads will not get it" in on_cluster(api, "diff", "-f", "-", stdin=[pool(dryRun=True)]).stderr  # fmt: skip
    api.apply(pool(dryRun=True))
    assert "new workloads will not get it" in api.warnings
    api.apply(pool("cpu", dryRun=True))
    assert not api.warnings

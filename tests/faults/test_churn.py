"""Workloads, overlays and namespaces come and go while a rollout is under way."""

import contextlib
import random

from podoverlay.kube.resources import OVERLAYS
from tests.support.api import Api, Refusal, eventually
from tests.support.builders import KINDS, applied, env, pool, pool_of, ray_cluster
from tests.support.clusters import metric
from tests.support.pods import WORKER, make_pod

CLUSTERS = KINDS["RayCluster"].resource


def assert_it_led_all_along(replica):
    eventually(lambda: metric(replica, "podoverlay_queue_depth") == 0)
    assert metric(replica, "podoverlay_reconciler_failures_total") == 0
    assert replica.log.read_text().count('"leading"') == 1


def test_deleting_the_workloads_of_a_rollout_does_not_end_the_term(api, deployment):
    # Most of the rollout waits for its turn.
    replica = deployment.start("--request-rate=5")
    for number in range(40):
        api.create(ray_cluster(f"train-{number}"))
    api.create(pool())
    eventually(lambda: sum(map(bool, map(applied, api.list("ray.io/v1", "RayCluster")))) > 6)
    api.delete_all(CLUSTERS)
    api.settled(pool(), matched=0)
    assert_it_led_all_along(replica)


def test_after_seeded_churn_all_that_is_left_is_up_to_date(api, deployment):
    replica, chance = deployment.start("--request-rate=30"), random.Random(25)
    teams = []

    def new_team():
        team = Api(api.kubeconfig, f"{api.namespace}-{chance.randrange(10**6)}")
        team.kubectl("create", "namespace", team.namespace)
        teams.append(team)

    def end_a_team():
        gone = teams.pop(0)
        gone.kubectl("delete", "namespace", gone.namespace, "--wait=false")
        # As the namespace's controller does, but without its pause.
        gone.delete_all(OVERLAYS, CLUSTERS)
        new_team()

    def add_a_workload(team, name):
        make_pod(team, team.create(ray_cluster(name)), WORKER, f"{name}-{chance.randrange(10**6)}")

    steps = {
        add_a_workload: 10,
        lambda team, name: team.delete(ray_cluster(name)): 5,
        lambda team, name: team.apply(pool(name, pendingPods="Replace")): 3,
        lambda team, name: team.apply(env("second", value=name)): 2,
        lambda team, _: team.delete(chance.choice([pool(), env("second")])): 2,
        lambda *_: end_a_team(): 0.4,
    }
    new_team(), new_team()
    try:
        for step in chance.choices(list(steps), list(steps.values()), k=250):
            # It may be there already, or gone.
            with contextlib.suppress(Refusal):
                step(chance.choice(teams), f"train-{chance.randrange(12)}")
        for team in teams:
            left = team.list("ray.io/v1", "RayCluster")
            team.settled(team.apply(pool("last")), matched=len(left), applied=len(left))
            assert {pool_of(team.get(it)) for it in left} <= {"last"}
    finally:
        for team in teams:
            team.delete_all(OVERLAYS, CLUSTERS)
    assert_it_led_all_along(replica)
    eventually(lambda: metric(replica, "podoverlay_stuck_pods") == 0)

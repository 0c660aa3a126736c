"""An answer that a replica keeps never outlives what it was worked out from."""

import random
from itertools import count

from podoverlay.sandbox.sandbox import sandbox_nodes
from tests.support.api import eventually
from tests.support.builders import (
    GPU_TOLERATION,
    RECORD,
    edited,
    main_of,
    overlay,
    pod_of,
    pods,
    pool,
    pool_of,
    ray_cluster,
)
from tests.support.clusters import metric

NUMBERS = count()


def run_of_a_sweep(**annotations):
    number = next(NUMBERS)
    cluster = ray_cluster(f"run-{number}", annotations=annotations)
    for pod in pods(cluster).values():
        pod["containers"][0]["env"] = [{"name": "SEED", "value": f"s{number}"}]
    return cluster


def repeats(cluster):
    return metric(cluster.replica, "podoverlay_repeated_admissions_total")


def once_it_repeats(api, cluster):
    """Returns a run that was admitted without the engine."""

    def check():
        before, admitted = repeats(cluster), api.try_out(sent := run_of_a_sweep())
        assert main_of(admitted)["env"] == main_of(sent)["env"]
        return repeats(cluster) > before and admitted

    return eventually(check)


def test_the_next_request_sees_an_edit_of_the_overlay_or_of_the_namespace(api, cluster):
    api.apply(pool("gpu"))
    assert pool_of(once_it_repeats(api, cluster)) == "gpu"
    tier = {"name": "tier", "expression": "namespaceObject.metadata.labels[?'tier'].orValue('cpu')"}
    api.apply(pool("$(variables.tier)", variables=[tier]))
    assert pool_of(api.try_out(run_of_a_sweep())) == "cpu"
    once_it_repeats(api, cluster)
    api.label_namespace({"tier": "gpu"})
    assert pool_of(api.try_out(run_of_a_sweep())) == "gpu"
    once_it_repeats(api, cluster)
    api.delete(pool())
    assert "nodeSelector" not in pod_of(api.try_out(run_of_a_sweep()))


def test_a_warning_goes_with_its_obstacle(api, cluster):
    def warnings():
        return api.kubectl("create", "--dry-run=server", objects=[run_of_a_sweep()]).stderr

    api.apply(pool(api.namespace))
    once_it_repeats(api, cluster)
    assert "can't start yet" in warnings()
    node = sandbox_nodes()[0]
    node["metadata"] = {"name": api.namespace, "labels": {"pool": api.namespace}}
    api.create(node)
    try:
        api.patch(node, {"spec": {"taints": None}})
        eventually(lambda: "can't start yet" not in warnings())
    finally:
        api.delete(node)


def test_seeded_applies_end_alike_whether_or_not_they_repeat_others(api, cluster):
    """Each workload has a twin with an annotation of its own, so no request for that repeats."""
    tolerant = overlay(template={"spec": {"tolerations": [GPU_TOLERATION]}})
    api.settled(api.apply(tolerant))
    steps = {
        "the same": lambda pod: None,
        "adopting": lambda pod: pod.update(tolerations=[GPU_TOLERATION]),
        "dropping": lambda pod: pod.pop("tolerations", None),
        "a new seed": lambda pod: pod["containers"][0]["env"][0].update(value=f"s{next(NUMBERS)}"),
    }
    chance, before = random.Random(32), repeats(cluster)
    for story in [chance.choices(list(steps), k=4) for _ in range(3)] * 4:
        manifest = run_of_a_sweep()
        for step in ("the same", *story):
            manifest = edited(
                manifest, lambda it, step=step: [*map(steps[step], pods(it).values())]
            )
            own = {"name": f"{manifest['metadata']['name']}-twin", "annotations": {"salt": str(next(NUMBERS))}}  # fmt: skip
            warm, cold = api.apply(manifest), api.apply(manifest | {"metadata": manifest["metadata"] | own})  # fmt: skip
            assert warm["spec"] == cold["spec"]
            assert warm["metadata"]["generation"] == cold["metadata"]["generation"]
            assert len({it["metadata"]["annotations"][RECORD] for it in (warm, cold)}) == 1
    assert repeats(cluster) > before + 10

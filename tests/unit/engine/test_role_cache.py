"""Roles that are alike share a merge. Each must come out as it does when merged by itself."""

from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from podoverlay.engine.merging import merger, role_cache
from podoverlay.engine.merging.role_cache import RoleCache
from podoverlay.recent import RecentResults
from tests.support.builders import (
    HOST_ACCESS,
    fresh,
    overlay,
    pods,
    pool,
    ray_cluster,
    template,
    torchx_job,
    volcano_job,
    y,
)
from tests.support.steps import assessed, create, reconcile
from tests.support.strategies import SEEDED, overlays, templates

BASELINE = {"pod-security.kubernetes.io/enforce": "baseline"}
NAMESPACES = st.sampled_from([{}, HOST_ACCESS, {"pod-security.kubernetes.io/enforce": "restricted"}, {"tier": "gold"}])  # fmt: skip


def report(result):
    return result.obj, result.warnings, result.outcomes


def shared_and_alone(run):
    shared = report(run())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RoleCache, "merged_like", lambda *_: None)
        return shared, report(run())


@st.composite
def replicas(draw):
    """Copies of one template, which differ as a launcher's roles do."""
    pattern, named_like_tasks, copies = draw(templates()), draw(st.booleans()), {}
    for name in ("small", "b", "v", "A"):
        copy = copies[name] = fresh(pattern)
        copy["metadata"] = {"labels": {"p": draw(st.sampled_from("xb")), "replica": name}}
        for container in copy["spec"]["containers"]:
            for key, value in y("image: c, args: [c], resources: {limits: {cpu: 1}}").items():
                if key in container and draw(st.booleans()):
                    container[key] = value
            for variable in container.get("env", ()):
                if "value" in variable:
                    variable["value"] = draw(st.sampled_from([variable["value"], "x", "$(C)"]))
        if named_like_tasks:
            copy["spec"]["containers"][0]["name"] = name
    return volcano_job(tasks=copies) if named_like_tasks else ray_cluster(workers=copies)


def for_every_role(manifest):
    manifest["spec"]["roles"][0].pop("names")
    return manifest


@settings(SEEDED, max_examples=150)
@given(replicas(), *(overlays(name, removes=False).map(for_every_role) for name in "pq"))
def test_sharing_a_merge_changes_no_result(workload, first, second):
    shared, alone = shared_and_alone(lambda: create(workload, first))
    assert shared == alone
    shared, alone = shared_and_alone(lambda: reconcile(alone[0], first, second))
    assert shared == alone


@settings(SEEDED, max_examples=100)
@given(
    st.lists(st.tuples(replicas(), NAMESPACES), min_size=2, max_size=3),
    *(overlays(name, removes=False).map(for_every_role) for name in "pq"),
)
def test_merges_that_earlier_requests_left_change_no_result(requests, first, second):
    def run(workload, labels):
        stored = create(workload, first, second, labels=labels)
        found = assessed(stored.obj, first, second, labels=labels)
        return report(stored), report(found.result), found.outcomes, found.conflicts

    for (workload, _), (_, labels) in product(requests, repeat=2):
        warm = run(workload, labels)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(RoleCache, "merged_like", lambda *_: None)
            assert warm == run(workload, labels)


@pytest.mark.parametrize(
    ("patch", "labels", "spec"),
    [
        pytest.param("mainContainer: {securityContext: {privileged: true}}", HOST_ACCESS | BASELINE, "", id="Pod Security"),
        pytest.param("mainContainer: {volumeMounts: [{name: host, mountPath: /h}]}", {}, "", id="no host access"),
        pytest.param("mainContainer: {volumeMounts: [{name: host, mountPath: /h}]}", HOST_ACCESS, "volumes: [{mountPath: /h}]", id="the platform's rules"),
    ],
)  # fmt: skip
def test_a_merge_that_was_sound_elsewhere_is_judged_anew(patch, labels, spec):
    host = overlay("host", True, template=y("spec: {volumes: [{name: host, hostPath: {path: /}}]}"))
    job, both = volcano_job(), (host, overlay(**y(patch)))
    for _ in range(3):
        assert create(job, *both).outcomes["patch"].state == "applied"
    job["spec"] |= y(spec)
    assert create(job, *both, labels=labels).outcomes["patch"].state == "skipped"


def test_like_roles_are_merged_twice_and_then_no_more(monkeypatch):
    merged, merge = [], merger.merge_target
    monkeypatch.setattr(merger, "merge_target", lambda *it: merged.append(it[0].key) or merge(*it))
    create(torchx_job(50), pool("never-seen"))
    admitted = pods(create(torchx_job(50), pool("never-seen")).obj)
    assert merged == ["server-0", "server-1"]
    assert [(pod["nodeSelector"], pod["containers"][0]["name"]) for pod in admitted.values()] == [
        ({"pool": "never-seen"}, f"server-{number}") for number in range(50)
    ]


def test_like_roles_share_a_merge_that_is_too_large_to_keep_for_later(monkeypatch):
    merged, merge = [], merger.merge_target
    monkeypatch.setattr(merger, "merge_target", lambda *it: merged.append(it[0].key) or merge(*it))
    monkeypatch.setattr(role_cache, "_MODELS", RecentResults(room=0))
    admitted = pods(create(torchx_job(20), pool("never-kept")).obj)
    assert merged == ["server-0", "server-1"]
    assert [pod["nodeSelector"] for pod in admitted.values()] == [{"pool": "never-kept"}] * 20


def test_roles_that_are_never_alike_are_soon_not_compared(monkeypatch):
    compared, shape = [], role_cache._with_own_values
    monkeypatch.setattr(role_cache, "_with_own_values", lambda *it, **how: compared.append(it[1].key) or shape(*it, **how))  # fmt: skip
    tasks = {f"t{number}": template(hostname=f"h{number}") for number in range(200)}
    admitted = pods(create(volcano_job(tasks=tasks), pool()).obj)
    assert all(pod["nodeSelector"] == {"pool": "gpu"} for pod in admitted.values())
    assert 0 < len(set(compared)) < 20


APPARMOR = "container.apparmor.security.beta.kubernetes.io/a"


@pytest.mark.parametrize(
    ("pod", "a", "b", "patch", "is_left_out"),
    [
        pytest.param("resources: {limits: {cpu: 4}}", "resources: {limits: {cpu: 1}}", "resources: {limits: {cpu: 4}}", "template: {spec: {resources: {limits: {cpu: 2}}}}", True, id="a smaller pod"),
        pytest.param("", "resources: {limits: {cpu: 1}}", "resources: {limits: {cpu: 4}}", "template: {spec: {resources: {limits: {cpu: 2}}}}", True, id="a size for the pod"),
        pytest.param("", "resources: {limits: {cpu: 4}}", "resources: {limits: {cpu: 1}}", "mainContainer: {resources: {requests: {cpu: 2}}}", False, id="a request above one limit"),
        pytest.param("", "", "", f"template: {{metadata: {{annotations: {{{APPARMOR}: unconfined}}}}}}", True, id="an annotation that names one container"),
        pytest.param("", "", "", "template: {spec: {containers: [{name: a, tty: true}]}}", False, id="a patch that names one container"),
        pytest.param("", "env: [{name: P, value: x}]", "env: [{name: P, value: y}]", "mainContainer: {env: [{name: P, value: '$(P):z'}]}", False, id="a variable that is extended"),
        pytest.param("", "env: [{name: U, value: $(N)}, {name: R, value: x}]", "env: [{name: U, value: $(N)}, {name: R, value: y}]", "mainContainer: {env: [{name: N, value: z}]}", False, id="a variable that moves"),
        pytest.param("volumes: [{name: a, emptyDir: {}}]", "name: main", "name: main", "template: {spec: {volumes: [{name: a, emptyDir: {medium: Memory}}]}}", False, id="a volume named like one role"),
        pytest.param("", "args: [x]", "args: [y]", "mainContainer: {args: [x]}", False, id="a value that one has already"),
        pytest.param("", "name: main, env: [{name: ML, value: x}]", "name: main, env: [{name: ML, value: y}]", "variables: [{name: team, expression: \"'ML'\"}], allContainers: {env: [{name: $(variables.team), value: x}]}", False, id="a computed name"),
        pytest.param("", "args: [x]", "args: [y]", "remove: [mainContainer.args]", False, id="a removal"),
    ],
)  # fmt: skip
def test_a_difference_that_matters_is_not_passed_over(pod, a, b, patch, is_left_out):
    tasks = {
        name: {"spec": {"containers": [{"name": name, "image": "app"} | y(main)], **y(pod)}}
        for name, main in (("a", a), ("b", b))
    }
    shared, alone = shared_and_alone(lambda: create(volcano_job(tasks=tasks), overlay(**y(patch))))
    assert shared == alone
    assert (alone[2]["patch"].reason == "WouldBreak") == is_left_out

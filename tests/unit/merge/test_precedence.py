import itertools

import pytest

from podoverlay.engine.merging.merged import lost_conflicts, provenance_of
from podoverlay.spec.paths import format_path
from tests.support.builders import (
    SKIP,
    applied,
    main_of,
    overlay,
    pod_of,
    pool,
    pool_of,
    template,
    volcano_job,
    y,
)
from tests.support.steps import context, create

WEAKEST_FIRST = [
    pool("0", "a", cluster=True, mode="Default", priority=9),
    pool("1", "b", mode="Default", priority=-1),
    pool("2", "a", mode="Default"),
    pool("3", "c", mode="Default"),
    None,
    pool("5", "z", priority=-1),
    pool("6", "d"),
    pool("7", "e"),
    pool("8", "b", cluster=True, priority=-9),
]


@pytest.mark.parametrize(("weak", "strong"), list(itertools.combinations(range(9), 2)))
def test_the_stronger_wins(weak, strong):
    own = {"nodeSelector": {"pool": "4"}} if 4 in (weak, strong) else {}
    overlays = filter(None, (WEAKEST_FIRST[strong], WEAKEST_FIRST[weak]))
    assert pool_of(create(volcano_job(tasks={"a": template(**own)}), *overlays).obj) == str(strong)


@pytest.mark.parametrize("mode", ["Override", "Default"])
def test_inside_an_overlay_the_later_and_more_specific_part_wins(mode):
    patch = overlay(
        mode=mode,
        template={"spec": y("containers: [{name: main, args: [template], workingDir: /template}]")},
        allContainers=y("args: [all], workingDir: /all"),
        mainContainer=y("args: [main], command: [top]"),
        roles=[{"mainContainer": y("command: [first]")}, {"mainContainer": y("command: [last]")}],
    )
    main = main_of(create(volcano_job(), patch).obj)
    assert (main["args"], main["workingDir"], main["command"]) == (["main"], "/all", ["last"])


@pytest.mark.parametrize(
    ("skip", "left"),
    [("*", ["cluster/must"]), (" may , own", ["cluster/must", "other"]), ("x", None)],
)
def test_skip_spares_only_cluster_overrides(skip, left):
    overlays = [pool(name="must", cluster=True), pool(name="may", cluster=True, mode="Default")]
    merged = create(
        volcano_job(annotations={SKIP: skip}), *overlays, pool(name="own"), pool(name="other")
    ).obj
    assert sorted(applied(merged)) == (left or ["cluster/may", "cluster/must", "other", "own"])


def test_a_moved_request_follows_the_final_limit():
    job = volcano_job()
    main_of(job)["resources"] = y("requests: {cpu: 2}")
    limits = [
        overlay(n, mainContainer=y(f"resources: {{limits: {{cpu: {c}}}}}"))
        for n, c in (("a", 1), ("b", 8))
    ]
    assert main_of(create(job, *limits).obj)["resources"] == y(
        "requests: {cpu: 2}, limits: {cpu: 8}"
    )


def changes_of(workload, *overlays):
    merged, known = create(workload, *overlays).merged, context(overlays)
    changes = provenance_of(merged, next(iter(merged.targets)), known).changes()
    return {format_path(change.path): change for change in changes}, lost_conflicts(merged, known)


def test_each_field_names_its_overlay_and_the_losers():
    job = volcano_job(tasks={"a": template(nodeSelector={"pool": "own"})})
    changes, lost = changes_of(job, pool("x", "a"), pool("z", "b"), pool("z", "c"))
    change = changes["spec.nodeSelector.pool"]
    assert (change.old, change.new, change.overlay, change.losers) == ("own", "z", "c", ("a",))
    assert lost == {"a": "loses spec.nodeSelector.pool to overlay c"}


def test_two_choices_conflict():
    probes = (("a", "exec: {command: [x]}"), ("b", "tcpSocket: {port: 1}"))
    changes, lost = changes_of(
        volcano_job(), *(overlay(n, mainContainer={"livenessProbe": y(p)}) for n, p in probes)
    )
    assert changes["mainContainer.livenessProbe.tcpSocket.port"].losers == ("a",)
    assert list(lost) == ["a"]


def test_a_removal_conflicts_with_a_weaker_value():
    _, lost = changes_of(volcano_job(), pool(name="a"), overlay("b", remove=["spec.nodeSelector"]))
    assert lost == {"a": "loses spec.nodeSelector.pool to overlay b"}


def test_defaults_that_both_yield_to_the_workload_have_no_conflict():
    job = volcano_job(tasks={"a": template(nodeSelector={"pool": "own"})})
    assert changes_of(job, pool("x", "a", mode="Default"), pool("z", "b", mode="Default")) == (
        {},
        {},
    )


def test_every_explained_path_can_be_removed():
    fragment = """
        nodeSelector: {a.io/b: x}, tolerations: [{operator: Exists}], dnsConfig: {searches: [a]},
        securityContext: {supplementalGroups: [7]}, readinessGates: [{conditionType: c}],
        imagePullSecrets: [{name: r}]
    """
    container = "env: [{name: A, value: 'x]'}], ports: [{containerPort: 1}], args: [a]"
    adds = overlay("a", template={"spec": y(fragment)}, mainContainer=y(container))
    paths = list(changes_of(volcano_job(), adds)[0])
    assert len(paths) == 9
    assert pod_of(create(volcano_job(), adds, overlay("b", remove=paths)).obj) == pod_of(
        volcano_job()
    )

"""Workloads and overlays drawn from a few names, so that they often touch the same fields."""

import itertools
import json
import math
from functools import cache

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from podoverlay.schema.quantity import parse_quantity
from podoverlay.tree import annotations_of, dig
from tests.support.builders import as_workload, fresh, overlay, pods, ray_cluster, volcano_job, y

SEEDED = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)


def one_of(*texts):
    return st.sampled_from([y(text) for text in texts]).map(fresh)


@cache
def some(key, *texts):
    """A list of these entries, in any order, in which no two share the key."""
    entries = [y(text) for text in texts]
    orders = (order for size in range(4) for order in itertools.permutations(entries, size))
    lists = [list(o) for o in orders if len({str(e.get(key, e)) for e in o}) == len(o)]
    return st.sampled_from(lists).map(fresh)


def maybe(**fields):
    return st.fixed_dictionaries({}, optional=fields)


def _required(terms):
    return {
        "nodeAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}
        }
    }


@cache
def containers(v):
    """`v` marks the values as an author's or an overlay's."""
    return maybe(
        env=some(
            "name",
            f"name: A, value: {v}",
            f"name: B, value: '$(C){v}'",
            f"name: C, value: {v}",
            f"name: A, valueFrom: {{secretKeyRef: {{name: {v}, key: {v}}}}}",
        ),
        envFrom=some("", f"secretRef: {{name: {v}}}", f"configMapRef: {{name: {v}}}"),
        args=st.sampled_from([[v], [v, v]]),
        ports=some(
            "containerPort",
            f"containerPort: 1, name: {v}",
            f"containerPort: 2, protocol: UDP, name: u{v}",
        ),
        livenessProbe=one_of(
            f"exec: {{command: [{v}]}}", f"httpGet: {{port: {v}}}, periodSeconds: {ord(v)}"
        ),
        volumeMounts=some(
            "mountPath",
            f"name: v, mountPath: /a, subPath: {v}",
            f"name: w, mountPath: /b, subPath: {v}",
        ),
        resources=one_of(
            "", f"requests: {{cpu: {ord(v)}}}", f"limits: {{cpu: {ord(v)}500m, memory: {ord(v)}Gi}}"
        ),
    )


@cache
def pod_fields(v):
    terms = some("", *(f"matchExpressions: [{{key: {v}{n}, operator: Exists}}]" for n in (1, 2)))
    return maybe(
        nodeSelector=maybe(pool=st.just(v), zone=st.just(v)),
        tolerations=some(
            "key",
            f"key: {v}",
            f"key: spot, value: {v}",
            f"key: gpu, effect: NoExecute, tolerationSeconds: {ord(v)}",
        ),
        affinity=terms.filter(bool).map(_required),
        volumes=some(
            "name",
            f"name: v, emptyDir: {{medium: {v}}}",
            f"name: v, secret: {{secretName: {v}}}",
            f"name: w, emptyDir: {{medium: {v}}}",
        ),
        securityContext=maybe(runAsUser=st.just(ord(v)), supplementalGroups=st.just([ord(v)])),
        schedulerName=st.just(v),
    )


@st.composite
def templates(draw):
    v = draw(st.sampled_from("ab"))
    names = draw(st.sampled_from([["main"], ["main", "side"]]))
    own = [
        {"name": name, "image": v, "future": {"x": [1]}, **draw(containers(v))} for name in names
    ]
    return fresh({"spec": {"containers": own, "hostname": "kept", **draw(pod_fields(v))}})


REMOVALS = [
    *(
        "spec.affinity",
        "spec.nodeSelector.pool",
        "spec.tolerations[key=spot]",
        "spec.volumes[name=w]",
    ),
    *("mainContainer.env[name=A]", "allContainers.livenessProbe", "spec.containers[name=side]"),
    *("mainContainer.resources.limits", "spec.tolerations"),
]


# None of them gives the same when it is fed its own result, so a second evaluation would show.
VARIABLES = {
    "team": "object.metadata.labels[?'team'].orValue('none')",
    "tier": "namespaceObject.metadata.labels[?'tier'].orValue('none')",
    "image": "'mirror/' + container.image",
    "args": "container.?args.orValue([]) + ['--' + variables.team]",
    "cpus": "container.limit('cpu') + 200",
    "seen": "'%s %s %d %d'.format([role.name, original.container.image, original.container.request('cpu'), size(original.template.spec.containers)])",
}
COMPUTED_PATCHES = [
    "allContainers: {image: $(variables.image)}, containerSelector: {when: \"container.image != 'b'\"}",
    "mainContainer: {args: $(variables.args)}",
    "mainContainer: {resources: {limits: {cpu: $(variables.cpus)}}}, when: \"container.limit('cpu') > 0\"",
    "allContainers: {env: [{name: C, value: x$(variables.cpus)}]}, containerSelector: {names: [s*]}",
    "template: {spec: {nodeSelector: {pool: x$(variables.tier)}}}, when: variables.team != 'd'",
    "template: {spec: {initContainers: [{name: first, image: $(variables.image)}]}}, initContainersFirst: true",
    # Another overlay may turn these conditions.
    'mainContainer: {tty: true}, when: "has(container.livenessProbe)"',
    'template: {spec: {subdomain: s}}, when: "size(template.spec.containers) > 1"',
    "allContainers: {args: $(variables.args)}",
]


def with_computed_parts(spec, name, patches):
    """Each role also says what this overlay's expressions saw."""
    seen = {"template": {"metadata": {"annotations": {f"seen-by-{name}": "$(variables.seen)"}}}}
    variables = [{"name": key, "expression": text} for key, text in VARIABLES.items()]
    return spec | {"variables": variables, "roles": [*spec["roles"], seen, *map(y, patches)]}


@st.composite
def overlays(draw, name, rollouts=("Safe",), removes=True):
    v, mode = draw(st.sampled_from("xz")), draw(st.sampled_from(["Override", "Default"]))
    sidecars = some("name", f"name: logs, image: {v}", f"name: side, workingDir: {v}")
    parts = {
        "template": st.builds(
            lambda pod, added: {"spec": pod | added}, pod_fields(v), maybe(containers=sidecars)
        ),
        "mainContainer": containers(v),
        "allContainers": containers(v),
    }
    if mode == "Override" and removes:
        parts["remove"] = st.lists(st.sampled_from(REMOVALS), max_size=2)
    spec = draw(maybe(**parts))
    spec["roles"] = [
        {"names": ["small"], "template": {"metadata": {"labels": {name: v}}}}
        | draw(maybe(mainContainer=containers(v)))
    ]
    if draw(st.booleans()):
        patches = draw(st.lists(st.sampled_from(COMPUTED_PATCHES), max_size=3, unique=True))
        spec = with_computed_parts(spec, name, patches)
    return overlay(
        name,
        draw(st.booleans()),
        mode=mode,
        priority=draw(st.integers(0, 1)),
        rollout=draw(st.sampled_from(rollouts)),
        **spec,
    )


@st.composite
def inline_patches(draw, on_a_template=False):
    """The text of an annotation."""
    fields = st.builds(lambda pod, more: {"spec": pod | more}, pod_fields("i"), maybe(containers=some("name", "name: own, image: i")))  # fmt: skip
    patch = draw(maybe(template=fields, allContainers=containers("i"), remove=st.lists(st.sampled_from(REMOVALS), min_size=1, max_size=1)))  # fmt: skip
    patch["mainContainer"] = draw(containers("i")) | {"workingDir": "/i"}
    in_a_role = not on_a_template and draw(st.booleans())
    return json.dumps({"roles": [{"names": ["small"], **patch}]} if in_a_role else patch)


overlay_sets = st.integers(1, 3).flatmap(lambda n: st.tuples(*map(overlays, "pqr"[:n])))
workloads = st.one_of(
    st.builds(
        lambda head, pod: ray_cluster(head=head, workers={"small": pod}), templates(), templates()
    ),
    st.builds(lambda pod: volcano_job(tasks={"small": pod}), templates()),
)


def check_what_expressions_saw(obj, authored):
    """Whatever other overlays did, `original` was the author's template. Gives how many said so."""
    count = 0
    for key, target in as_workload(obj).targets.items():
        for name, text in annotations_of(target.value).items():
            if name.startswith("seen-by-"):
                containers = pods(authored)[key]["containers"]
                sides = containers[0].get("resources", {})
                cpu = dig(sides, "requests", "cpu") or dig(sides, "limits", "cpu") or 0
                cores = math.ceil(parse_quantity(cpu))
                assert text == f"{key.rpartition('/')[2]} {containers[0]['image']} {cores} {len(containers)}"  # fmt: skip
                count += 1
    return count

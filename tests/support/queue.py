"""What Kueue does to a workload's templates, for tests that have no Kueue."""

from tests.support.builders import as_workload, edited, fresh

FLAVOR = {"flavor": "a100"}
FLAVOR_TOLERATION = {"key": "flavor", "operator": "Exists"}
_FIELDS = (
    *(("metadata", name) for name in ("labels", "annotations")),
    *(("spec", name) for name in ("nodeSelector", "tolerations", "schedulingGates")),
)


def templates_of(obj):
    return {key: it.value for key, it in as_workload(obj).targets.items() if key != "autoscaler"}


def suspending(obj, suspended):
    *parents, field = as_workload(obj).kind.suspend_field
    for key in parents:
        obj = obj.setdefault(key, {})
    obj[field] = suspended


def admitted(stored, selector=FLAVOR, toleration=FLAVOR_TOLERATION):
    def admit(obj):
        suspending(obj, False)
        for pod in templates_of(obj).values():
            pod["spec"].setdefault("nodeSelector", {}).update(selector)
            pod["spec"].setdefault("tolerations", []).append(dict(toleration))

    return edited(stored, admit)


def evicted(stored, kueues_copy):
    """Its five fields come from the object that Kueue made its Workload of."""

    def evict(obj):
        suspending(obj, True)
        for key, pod in templates_of(obj).items():
            for parent, name in _FIELDS:
                pod.get(parent, {}).pop(name, None)
                if value := templates_of(kueues_copy)[key].get(parent, {}).get(name):
                    pod.setdefault(parent, {})[name] = fresh(value)

    return edited(stored, evict)

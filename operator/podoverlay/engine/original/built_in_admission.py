"""Kubernetes' own admission has filled in a pod before we see it, from its classes, its account and
the namespace's LimitRange. Overlays are merged into the pod without all that, and what follows from
the result is then filled in. So they give the pod that the same manifest would have given.

The API server does run its admission again after our answer. But it only adds, refuses what no
longer fits, and does not run a third time for an answer to a later webhook's change.
"""

from collections.abc import Iterator
from typing import Any

from podoverlay.engine.original.limit_ranges import RangedSizes
from podoverlay.kinds.lineage import controller_of
from podoverlay.names import LIMIT_RANGED, RECORD
from podoverlay.scheduling.obstacles import Surroundings
from podoverlay.scheduling.references import PRIORITY_CLASS, RUNTIME_CLASS, SERVICE_ACCOUNT
from podoverlay.schema.containers import containers_in
from podoverlay.tree import (
    ABSENT,
    Json,
    Location,
    annotations_of,
    dig,
    with_annotation,
    with_values,
)

TOKEN_VOLUME = "kube-api-access-"
_NODE_TROUBLES = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
_USUAL_PATIENCE = 300
_NO_PRIORITY: Json = {"value": 0, "preemptionPolicy": "PreemptLowerPriority"}
_ACCOUNT_FIELDS = ("serviceAccountName", "serviceAccount")


def is_from_a_cluster(pod: Json) -> bool:
    return bool(dig(pod, "status", "phase"))


class AdmittedPod:
    """`as_written` is the pod without what was filled in, and `filled_in` the way back."""

    def __init__(self, pod: Json, surroundings: Surroundings, namespace: str) -> None:
        pod = _without_its_templates_record(pod)
        self._pod, self._sent = pod, pod.get("spec") or {}
        self._surroundings, self._namespace = surroundings, namespace
        # By field, the value or the entries that were taken out.
        self._taken: Json = {}
        # By the name of a container, the token's mount.
        self._mounts: dict[object, list[Json]] = {}
        self._sizes = RangedSizes(pod)
        spec = dict(self._sent)
        self._take_fields(spec)
        self._take_entries(spec)
        self.as_written = pod | {"spec": with_values(spec, list(self._container_changes()))}

    def filled_in(self, merged: Json) -> Json:
        if merged is self.as_written:
            return self._pod
        if merged["spec"] is self.as_written["spec"]:
            return merged | {"spec": self._sent}
        merged = with_annotation(merged, LIMIT_RANGED, self._sizes.note(merged["spec"]))
        spec = dict(merged["spec"])
        self._fill_in_priority(spec)
        self._fill_in_placement(spec)
        has_a_token = self._fill_in_account(spec)
        return merged | {"spec": with_values(spec, list(self._refilled(spec, has_a_token)))}

    def _is_written(self, field: str) -> bool:
        """Returns whether its author wrote a field. `managedFields` is made before admission, but
        an export holds what was filled in too."""
        if is_from_a_cluster(self._pod):
            return False
        entries = dig(self._pod, "metadata", "managedFields")
        owned = (dig(it, "fieldsV1", "f:spec", f"f:{field}") for it in entries or ())
        return not entries or any(it is not None for it in owned)

    def _named(self, kind: str, name: object) -> Json | None:
        known = self._surroundings.objects(kind, self._namespace if kind == SERVICE_ACCOUNT else "")
        return known.get(str(name)) if known and name else None

    def _take_fields(self, spec: Json) -> None:
        fields = ["priority", "preemptionPolicy", "overhead"]
        if dig(self._named(PRIORITY_CLASS, spec.get("priorityClassName")), "globalDefault"):
            fields += ["priorityClassName"] * (not self._is_written("priorityClassName"))
        account = spec.get("serviceAccountName")
        if account == "default" and not any(map(self._is_written, _ACCOUNT_FIELDS)):
            fields += _ACCOUNT_FIELDS
        if "imagePullSecrets" in spec and not self._is_written("imagePullSecrets"):
            own = dig(self._named(SERVICE_ACCOUNT, account), "imagePullSecrets")
            fields += ["imagePullSecrets"] * (spec["imagePullSecrets"] == own)
        self._taken |= {field: spec.pop(field) for field in fields if field in spec}

    def _take_entries(self, spec: Json) -> None:
        volumes, runtime = spec.pop("volumes", None) or (), self._runtime(spec)
        self._taken["volumes"] = list(filter(_is_the_token, volumes))
        selector, pairs = spec.pop("nodeSelector", None) or {}, runtime.get("nodeSelector", ())
        own_pairs = {key: it for key, it in selector.items() if key not in pairs}
        kept = {
            "volumes": [it for it in volumes if not _is_the_token(it)],
            "tolerations": self._own_tolerations(spec.pop("tolerations", None) or [], runtime),
            "nodeSelector": own_pairs or (self._is_written("nodeSelector") and selector),
        }
        spec |= {field: value for field, value in kept.items() if value}

    def _own_tolerations(self, tolerations: list[Json], runtime: Json) -> list[Json]:
        """Kubernetes appends the usual two to the author's, and then those of the runtime class."""
        is_written = self._is_written("tolerations")
        # The API server may be set to another patience.
        knows_them = not (is_written or is_from_a_cluster(self._pod))
        usual = [
            at
            for at, it in enumerate(tolerations)
            if it.get("key") in _NODE_TROUBLES
            and (seconds := it.get("tolerationSeconds")) is not None
            and (knows_them or seconds == _USUAL_PATIENCE)
            and (at or not is_written)
        ]
        self._taken["tolerations"] = [tolerations[at] for at in usual]
        start, of_the_class = min(usual, default=int(is_written)), runtime.get("tolerations", ())
        return [
            it
            for at, it in enumerate(tolerations)
            if at < start or not (at in usual or it in of_the_class)
        ]

    def _runtime(self, spec: Json) -> Json:
        return dig(self._named(RUNTIME_CLASS, spec.get("runtimeClassName")), "scheduling") or {}

    def _container_changes(self) -> Iterator[tuple[Location, Any]]:
        yield from self._sizes.taken_out(self._sent)
        for at, container in containers_in(self._sent) if self._taken["volumes"] else ():
            mounts = container.get("volumeMounts") or ()
            if tokens := list(filter(_is_the_token, mounts)):
                self._mounts[container.get("name")] = tokens
                yield (*at, "volumeMounts"), [it for it in mounts if it not in tokens] or ABSENT

    def _fill_in_priority(self, spec: Json) -> None:
        name = spec.get("priorityClassName") or self._taken.get("priorityClassName")
        classes = self._surroundings.objects(PRIORITY_CLASS, "")
        if classes and not name and "priorityClassName" in self._sent:
            name = next((key for key, it in classes.items() if it.get("globalDefault")), None)
        spec |= {"priorityClassName": name} if name else {}
        if name == self._sent.get("priorityClassName"):
            found = self._taken | {"value": self._taken.get("priority")}
        elif classes is None:
            return
        else:
            found = classes.get(name, {}) if name else _NO_PRIORITY
        for field, key in (("priority", "value"), ("preemptionPolicy", "preemptionPolicy")):
            if found.get(key) is not None:
                spec.setdefault(field, found[key])

    def _fill_in_placement(self, spec: Json) -> None:
        own, runtime = spec.get("tolerations") or [], self._runtime(spec)
        taken = {it["key"]: it for it in self._taken["tolerations"]}
        model: Json = next(iter(taken.values()), {})
        lacking = (key for key in _NODE_TROUBLES if taken and not _any_covers(own, key))
        usual = (taken.get(key, model) | {"key": key} for key in lacking)
        of_the_class = (it for it in runtime.get("tolerations", ()) if it not in own)
        if tolerations := [*own, *usual, *of_the_class]:
            spec["tolerations"] = tolerations
        if pairs := runtime.get("nodeSelector"):
            spec["nodeSelector"] = pairs | spec.get("nodeSelector", {})
        name = spec.get("runtimeClassName")
        overhead = dig(self._named(RUNTIME_CLASS, name), "overhead", "podFixed")
        if name == self._sent.get("runtimeClassName"):
            overhead = self._taken.get("overhead")
        if overhead:
            spec.setdefault("overhead", overhead)

    def _fill_in_account(self, spec: Json) -> bool:
        """Returns whether the pod keeps its token."""
        name = next(filter(None, map(spec.get, _ACCOUNT_FIELDS)), None)
        name = name or ("default" if "serviceAccountName" in self._sent else None)
        spec |= dict.fromkeys(_ACCOUNT_FIELDS, name) if name else {}
        account, field = self._named(SERVICE_ACCOUNT, name) or {}, "automountServiceAccountToken"
        if "imagePullSecrets" in account and not spec.get("imagePullSecrets"):
            spec["imagePullSecrets"] = account["imagePullSecrets"]
        is_as_sent = all(spec.get(it) == self._sent.get(it) for it in ("serviceAccountName", field))
        return is_as_sent or bool(spec.get(field, account.get(field, True)))

    def _refilled(self, spec: Json, has_a_token: bool) -> Iterator[tuple[Location, Any]]:
        yield from self._sizes.put_back(spec)
        is_mounted = has_a_token and not self._mounts
        for at, container in containers_in(spec):
            name, own = container.get("name"), container.get("volumeMounts") or []
            paths = [it.get("mountPath") for it in own]
            mounts = [it for it in self._mounts.get(name, ()) if it.get("mountPath") not in paths]
            if has_a_token and mounts:
                is_mounted = True
                yield (*at, "volumeMounts"), own + mounts
        if is_mounted and self._taken["volumes"]:
            yield ("volumes",), [*spec.get("volumes", ()), *self._taken["volumes"]]


def _without_its_templates_record(pod: Json) -> Json:
    """Returns it without a record that its controller has copied from a template, as undoing that
    could write any field. One that no manager owns is from our own earlier answer."""
    if RECORD not in annotations_of(pod) or not controller_of(pod) or is_from_a_cluster(pod):
        return pod
    owned = "metadata", "managedFields", 0, "fieldsV1", "f:metadata", "f:annotations", f"f:{RECORD}"
    if dig(pod, *owned) is None:
        return pod
    return with_annotation(with_values(pod, [(owned, ABSENT)]), RECORD, None)


def _is_the_token(volume_or_mount: Json) -> bool:
    return str(volume_or_mount.get("name")).startswith(TOKEN_VOLUME)


def _any_covers(tolerations: list[Json], key: str) -> bool:
    return any(
        it.get("key", "") in (key, "") and it.get("effect", "") in ("NoExecute", "")
        for it in tolerations
    )

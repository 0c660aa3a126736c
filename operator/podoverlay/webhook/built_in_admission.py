"""Kubernetes' own admission has filled in a pod before we see it, from its classes, its account and
the namespace's LimitRange. Overlays are merged into the pod without all that, and what follows from
the result is then filled in. So they give the pod that the same manifest would have given.

The API server does run its admission again after our answer. But it only adds, refuses what no
longer fits, and does not run a third time for an answer to a later webhook's change.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

from podoverlay.names import LIMIT_RANGED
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

_TOKEN_VOLUME = "kube-api-access-"
_NODE_TROUBLES = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
_USUAL_PATIENCE = 300
_LIMIT_RANGER = "kubernetes.io/limit-ranger"
_RANGED = re.compile(r"[:;] ([^:;]+) (request|limit) for (?:init )?container ([^;]+)")
_NO_PRIORITY: Json = {"value": 0, "preemptionPolicy": "PreemptLowerPriority"}
_ACCOUNT_FIELDS = ("serviceAccountName", "serviceAccount")


class AdmittedPod:
    """`as_written` is the pod without what was filled in, and `filled_in` the way back."""

    def __init__(self, pod: Json, surroundings: Surroundings, namespace: str) -> None:
        self._pod, self._sent = pod, pod["spec"]
        self._surroundings, self._namespace = surroundings, namespace
        # By field, the value or the entries that were taken out.
        self._taken: Json = {}
        # By the name of a container, the token's mount and the LimitRange's values.
        self._mounts: dict[str, list[Json]] = {}
        self._sizes: dict[str, dict[tuple[str, str], Any]] = {}
        spec = dict(self._sent)
        self._take_fields(spec)
        self._take_entries(spec)
        self.as_written = pod | {"spec": with_values(spec, list(self._container_changes()))}

    def filled_in(self, merged: Json) -> Json:
        if merged is self.as_written:
            return self._pod
        if merged["spec"] is self.as_written["spec"]:
            return merged | {"spec": self._sent}
        if LIMIT_RANGED not in (annotations := annotations_of(self._pod)):
            merged = with_annotation(merged, LIMIT_RANGED, annotations.get(_LIMIT_RANGER))
        spec = dict(merged["spec"])
        self._fill_in_priority(spec)
        self._fill_in_placement(spec)
        has_a_token = self._fill_in_account(spec)
        return merged | {"spec": with_values(spec, list(self._refilled(spec, has_a_token)))}

    def _is_written(self, field: str) -> bool:
        """Returns whether the request held a field. `managedFields` is made before admission."""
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
        def take(field: str, is_filled_in: Callable[[Json], bool]) -> None:
            entries = spec.pop(field, None) or ()
            self._taken[field] = [it for it in entries if is_filled_in(it)]
            if kept := [it for it in entries if it not in self._taken[field]]:
                spec[field] = kept

        def is_the_usual(toleration: Json) -> bool:
            seconds = toleration.get("tolerationSeconds")
            return toleration.get("key") in _NODE_TROUBLES and (
                seconds == _USUAL_PATIENCE
                or not (seconds is None or self._is_written("tolerations"))
            )

        runtime = self._runtime(spec)
        take("volumes", _is_the_token)
        take("tolerations", lambda it: it in runtime.get("tolerations", ()))
        take("tolerations", is_the_usual)
        if pairs := runtime.get("nodeSelector"):
            own = {k: it for k, it in spec.pop("nodeSelector", {}).items() if k not in pairs}
            spec |= {"nodeSelector": own} if own else {}

    def _runtime(self, spec: Json) -> Json:
        return dig(self._named(RUNTIME_CLASS, spec.get("runtimeClassName")), "scheduling") or {}

    def _container_changes(self) -> Iterator[tuple[Location, Any]]:
        ranged: dict[str, list[tuple[str, str]]] = {}
        notes = (annotations_of(self._pod).get(key, "") for key in (_LIMIT_RANGER, LIMIT_RANGED))
        for names, side, name in (found for note in notes for found in _RANGED.findall(note)):
            ranged.setdefault(name, []).extend((f"{side}s", it) for it in names.split(", "))
        for at, container in containers_in(self._sent):
            name, mounts = container["name"], container.get("volumeMounts") or ()
            if tokens := self._taken["volumes"] and list(filter(_is_the_token, mounts)):
                self._mounts[name] = tokens
                yield (*at, "volumeMounts"), [it for it in mounts if it not in tokens] or ABSENT
            if name in ranged:
                resources = container.get("resources") or {}
                sizes = {it: size for it in ranged[name] if (size := dig(resources, *it))}
                self._sizes[name] = sizes
                left = with_values(resources, ((it, ABSENT) for it in sizes))
                yield (*at, "resources"), {side: it for side, it in left.items() if it}

    def _fill_in_priority(self, spec: Json) -> None:
        name = spec.get("priorityClassName") or self._taken.get("priorityClassName")
        if not name and "priorityClassName" in self._sent:
            classes = self._surroundings.objects(PRIORITY_CLASS, "") or {}
            name = next((key for key, it in classes.items() if it.get("globalDefault")), None)
        spec |= {"priorityClassName": name} if name else {}
        if name == self._sent.get("priorityClassName"):
            found = self._taken | {"value": self._taken.get("priority")}
        else:
            found = (self._named(PRIORITY_CLASS, name) or {}) if name else _NO_PRIORITY
        for field, key in (("priority", "value"), ("preemptionPolicy", "preemptionPolicy")):
            if found.get(key) is not None:
                spec.setdefault(field, found[key])

    def _fill_in_placement(self, spec: Json) -> None:
        own, runtime = spec.get("tolerations") or [], self._runtime(spec)
        usual = (it for it in self._taken["tolerations"] if not _any_covers(own, it["key"]))
        if tolerations := [
            *own,
            *usual,
            *(t for t in runtime.get("tolerations", ()) if t not in own),
        ]:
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
        is_mounted = has_a_token and not self._mounts
        for at, container in containers_in(spec):
            name, own = container["name"], container.get("volumeMounts") or []
            paths = [it.get("mountPath") for it in own]
            mounts = [it for it in self._mounts.get(name, ()) if it["mountPath"] not in paths]
            if has_a_token and mounts:
                is_mounted = True
                yield (*at, "volumeMounts"), own + mounts
            for (side, resource), size in self._sizes.get(name, {}).items():
                # A request that is left out follows the limit, before any LimitRange has a say.
                if not any(dig(container, "resources", it, resource) for it in (side, "limits")):
                    yield (*at, "resources", side, resource), size
        if is_mounted and self._taken["volumes"]:
            yield ("volumes",), [*spec.get("volumes", ()), *self._taken["volumes"]]


def _is_the_token(volume_or_mount: Json) -> bool:
    return str(volume_or_mount.get("name")).startswith(_TOKEN_VOLUME)


def _any_covers(tolerations: list[Json], key: str) -> bool:
    return any(
        it.get("key", "") in (key, "") and it.get("effect", "") in ("NoExecute", "")
        for it in tolerations
    )

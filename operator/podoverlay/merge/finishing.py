"""The merge rules that look at more than one field. They run once, after all overlays."""

from typing import Any

from podoverlay.merge.draft import POD, Draft, map_containers
from podoverlay.merge.env import order_env, warn_of_unextended
from podoverlay.merge.non_root import settle_non_root
from podoverlay.merge.resource_fit import PLATFORM, fit
from podoverlay.merge.target import POD_TEMPLATE, PROBES, containers_of, main_container
from podoverlay.names import PODS_LABEL
from podoverlay.schema.equality import identity
from podoverlay.spec.content import AUTOSCALER
from podoverlay.tree import ABSENT, Json, with_value


def finish(draft: Draft) -> None:
    if draft.target.shape is POD_TEMPLATE:
        _finish_pod(draft)
    elif draft.value is not draft.target.value:
        draft.value = _finish_container(draft, draft.target.main, draft.value, draft.own)
        if draft.non_root:
            name = draft.target.main
            pod = settle_non_root(draft, {"spec": {"containers": [draft.value | {"name": name}]}})
            draft.value = with_value(main_container(pod, name), "name", ABSENT)


def _finish_pod(draft: Draft) -> None:
    original = {id(container) for container in containers_of(draft.target.value)}

    def change(container: Json, _: str) -> Any:
        if id(container) in original:
            return container
        if (own := draft.own_containers.get(name := container.get("name"))) is not None:
            return _finish_container(draft, name, container, own)
        if name in draft.added and container.get("image"):
            return _finish_container(draft, name, _own_entries_first(draft, name, container), {})
        if name in draft.named_containers:
            _warn_of_no_container(draft, draft.named_containers[name], name)
        return ABSENT

    draft.value = map_containers(draft.value, change)
    if draft.non_root:
        draft.value = settle_non_root(draft, draft.value)
    if (first := draft.first_init_containers) and (inits := draft.spec.get("initContainers")):
        draft.set_in_spec(
            "initContainers", sorted(inits, key=lambda it: it.get("name") not in first)
        )
    for (overlay, probe), names in draft.timed_probes.items():
        aimed_at = [c for c in containers_of(draft.value) if c.get("name") in names]
        if aimed_at and not any(container.get(probe) for container in aimed_at):
            hint = "give a handler, such as httpGet, to add one"
            draft.warn(overlay, f"there is no {probe} to give the timings to; {hint}")
    if POD in draft.resource_setters:
        draft.set_in_spec("resources", _fitted(draft, POD, draft.spec).get("resources", ABSENT))
    if draft.volumes_for_mounts:
        _drop_unused_volumes(draft)
    if draft.sets_host_network and draft.spec.get("hostNetwork"):
        unset = (None, "", draft.target.rules.implied_dns_policy)
        policy = draft.spec.get("dnsPolicy")
        if policy in unset and not draft.sets_dns_policy:
            draft.set_in_spec("dnsPolicy", "ClusterFirstWithHostNet")


def _warn_of_no_container(draft: Draft, overlay: str, name: str) -> None:
    rules = draft.target.rules
    later = f"{rules.platform} adds the container {name} later"
    if all(it["name"] != name for it in (*rules.added_containers, *rules.added_init_containers)):
        cure = "give an image to add it, or use mainContainer"
        draft.warn(overlay, f"there is no container {name}; {cure}")
    elif name == AUTOSCALER:
        draft.warn(overlay, f"{later}; patch it in `auxiliary`")
    else:
        cure = f"turn the kind Pod on, select it too, and label the namespace {PODS_LABEL}=enabled"
        draft.notes.pod_warnings.append((overlay, f"{later}; to reach it in the pod, {cure}"))


def _own_entries_first(draft: Draft, name: Any, container: Json) -> Json:
    """Returns an added container whose lists start with the entries that it was added with. Other
    overlays may have come to it first."""
    for key in ("env", "ports", "volumeMounts"):
        own, node = draft.added[name].as_added.get(key), draft.schema.container.fields[key]
        if own and (entries := container.get(key)) and entries is not own:
            order = {identity(it, node): at for at, it in enumerate(own)}
            keys = [order.get(identity(it, node), len(own)) for it in entries]
            container = {
                **container,
                key: [entries[at] for at in sorted(range(len(keys)), key=keys.__getitem__)],
            }
    return container


def _finish_container(draft: Draft, name: Any, container: Json, own: Json) -> Json:
    for key in PROBES if draft.timed_probes else ():
        # Timings alone never create a probe.
        probe = container.get(key)
        if probe and not own.get(key) and not draft.schema.container.fields[key].chosen(probe):
            container = with_value(container, key, own.get(key, ABSENT))
    if (env := container.get("env")) and env is not own.get("env"):
        own_names = {entry.get("name") for entry in own.get("env") or ()}
        container = with_value(container, "env", order_env(env, own_names))
    if draft.unextended:
        warn_of_unextended(draft, name, container)
    if name == draft.target.main:
        container = _with_platform_defaults(draft, container)
    return _fitted(draft, name, container) if name in draft.resource_setters else container


def _with_platform_defaults(draft: Draft, container: Json) -> Json:
    """Returns the container with its controller's defaults. A first value would make the controller
    drop its own defaults, so they are written out."""
    target, rules = draft.target, draft.target.rules
    if not rules.default_ports and not rules.default_resources:
        return container
    original = main_container(target.as_pod(target.value), target.main)
    if rules.default_ports and container.get("ports") and not original.get("ports"):
        container = {**container, "ports": _after_default_ports(draft, container["ports"])}
    if rules.default_resources and container.get("resources") and not original.get("resources"):
        setters = draft.resource_setters.setdefault(target.main, {})
        for side, values in rules.default_resources.items():
            for name in values:
                setters.setdefault((side, name), PLATFORM)
        node = draft.schema.container.fields["resources"]
        both = draft.walker.merge(container["resources"], rules.default_resources, node, False)
        container = {**container, "resources": both}
    return container


def _after_default_ports(draft: Draft, ports: list[Json]) -> list[Json]:
    """Returns the controller's ports, and then these. An overlay may move one of the controller's
    ports. Only an Override may rename one."""
    defaults = [
        default
        for default in draft.target.rules.default_ports
        if all(
            port.get("name") != default["name"] or port["containerPort"] == default["containerPort"]
            for port in ports
        )
    ]
    names = {default["containerPort"]: default["name"] for default in defaults}

    def named(port: Json) -> Json:
        number = port["containerPort"]
        overlay, name = draft.ports_named_by_defaults.get(number), names.get(number)
        if overlay and name and port.get("name") != name and port.get("protocol", "TCP") == "TCP":
            draft.warn(overlay, f"port {number} keeps {draft.target.rules.platform}'s name, {name}")
            return {**port, "name": name}
        return port

    node = draft.schema.container.fields["ports"]
    return draft.walker.merge(defaults, list(map(named, ports)), node, True)


def _fitted(draft: Draft, name: Any, owner: Json) -> Json:
    if not owner.get("resources"):
        return owner
    resources = fit(owner["resources"], draft.resource_setters[name], draft.warn)
    return with_value(owner, "resources", resources or ABSENT)


def _drop_unused_volumes(draft: Draft) -> None:
    used = {
        mount.get("name")
        for container in containers_of(draft.value)
        for key in ("volumeMounts", "volumeDevices")
        for mount in container.get(key) or ()
    }
    if unused := draft.volumes_for_mounts - used:
        volumes = [v for v in draft.spec.get("volumes") or () if v.get("name") not in unused]
        own = (draft.own.get("spec") or {}).get("volumes", ABSENT)
        draft.set_in_spec("volumes", volumes or (ABSENT if own else own))

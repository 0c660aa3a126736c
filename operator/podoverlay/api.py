"""The functions that Python programs call. Each imports what it needs when it first runs."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal, Never, Protocol


class OverlayError(ValueError):
    """Bad input, or a workload that a required overlay refuses.

    `messages` has one entry for each problem, worded as the command line words it.
    """

    def __init__(self, *messages: str) -> None:
        super().__init__(*messages)
        self.messages = list(messages)

    def __str__(self) -> str:
        return "\n".join(self.messages)


class _TypedObject(Protocol):
    """A model of the `kubernetes` client, such as V1Container."""

    @property
    def attribute_map(self) -> Mapping[str, str]: ...


_Object = Mapping[str, Any] | _TypedObject
_OnWarning = Callable[[str], object] | None


def overlay(
    name: str,
    *,
    namespace: str | None = None,
    cluster: bool = False,
    description: str | None = None,
    selector: _Object | None = None,
    namespace_selector: _Object | None = None,
    mode: Literal["Override", "Default"] | None = None,
    priority: int | None = None,
    rollout: Literal["OnCreate", "Safe", "Always"] | None = None,
    pending_pods: Literal["Keep", "Replace"] | None = None,
    dry_run: bool | None = None,
    required: bool | None = None,
    opt_in: bool | None = None,
    replaces: str | None = None,
    percent: int | None = None,
    variables: Sequence[Mapping[str, str]] | None = None,
    when: str | None = None,
    remove: Sequence[str] | None = None,
    template: _Object | None = None,
    all_containers: _Object | None = None,
    main_container: _Object | None = None,
    container_selector: Mapping[str, Any] | None = None,
    init_containers_first: bool | None = None,
    workload: Mapping[str, Any] | None = None,
    roles: Sequence[Mapping[str, Any]] | None = None,
    auxiliary: Sequence[Mapping[str, Any]] | None = None,
    on_warning: _OnWarning = None,
    **unknown: Never,
) -> dict[str, Any]:
    """Builds and checks the manifest of an overlay. `cluster=True` makes it a cluster overlay.

    The other keywords are the fields of its spec, in snake_case. So may the keys of `selector` and
    of the entries of `roles` and `auxiliary` be. Parts of a pod are dicts as in a manifest, or the
    `kubernetes` client's typed objects, in which an empty name or container list counts as absent.
    `on_warning` is called with each warning. Raises OverlayError.
    """
    fields = dict(locals())
    for key in ("name", "namespace", "cluster", "on_warning", "unknown"):
        del fields[key]
    from podoverlay.plan.python_objects import built_overlay

    with _as_overlay_error():
        manifest, warnings = built_overlay(name, namespace, cluster, fields | unknown)
    _tell(on_warning, warnings)
    return manifest


def annotations(
    *,
    use: Sequence[str] = (),
    remove: Sequence[str] | None = None,
    template: _Object | None = None,
    all_containers: _Object | None = None,
    main_container: _Object | None = None,
    container_selector: Mapping[str, Any] | None = None,
    init_containers_first: bool | None = None,
    roles: Sequence[Mapping[str, Any]] | None = None,
    auxiliary: Sequence[Mapping[str, Any]] | None = None,
    on_warning: _OnWarning = None,
    **unknown: Never,
) -> dict[str, str]:
    """Checks a job's own patch, and returns the annotations that ask for it and for the presets in
    `use`. They go on a workload or, with no `roles` and `auxiliary`, on one pod template.

    The keywords are as in `overlay`. Raises OverlayError.
    """
    fields = dict(locals())
    for key in ("use", "on_warning", "unknown"):
        del fields[key]
    from podoverlay.plan.python_objects import built_annotations

    with _as_overlay_error():
        built, warnings = built_annotations(use, fields | unknown)
    _tell(on_warning, warnings)
    return built


def render(
    objects: Iterable[_Object],
    *,
    namespace: str | None = None,
    record: bool = True,
    on_warning: _OnWarning = None,
) -> list[dict[str, Any]]:
    """Returns every object but the overlays, in order, as the webhook would admit it.

    `namespace` is that of the objects that name none. `record=False` leaves our annotations out,
    for overlays that the cluster does not have. Raises OverlayError.
    """
    from podoverlay.plan.python_objects import inputs_from, unshared
    from podoverlay.plan.rendering import rendered

    with _as_overlay_error():
        inputs = inputs_from(objects, namespace)
        admitted = rendered(inputs, keep_record=record)
        _tell(on_warning, inputs.take_warnings())
        inputs.raise_errors()
    return unshared(admitted)


def explain(
    objects: Iterable[_Object],
    target: str | None = None,
    *,
    namespace: str | None = None,
    on_warning: _OnWarning = None,
) -> dict[str, Any]:
    """Returns what `podoverlay explain TARGET -o json` prints for these objects.

    `target` is KIND/NAME, such as `raycluster/train` or `pto/gpu`. It may be left out where the
    objects hold one workload. Raises OverlayError.
    """
    from podoverlay.plan.python_objects import explained, inputs_from, unshared

    with _as_overlay_error():
        inputs = inputs_from(objects, namespace)
        answer = explained(inputs, target, namespace)
    _tell(on_warning, [*inputs.take_warnings(), *answer["warnings"]])
    return unshared(answer)


@contextmanager
def _as_overlay_error() -> Iterator[None]:
    from podoverlay.errors import UserError

    try:
        yield
    except UserError as error:
        raise OverlayError(*error.messages) from None


def _tell(on_warning: _OnWarning, warnings: Iterable[str]) -> None:
    if on_warning:
        for warning in warnings:
            on_warning(warning)

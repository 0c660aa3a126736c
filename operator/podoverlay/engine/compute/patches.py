"""Works out an overlay's patches for each target: its conditions, and its computed values."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from podoverlay.engine.compute.evaluate import (
    LOOKUP_STEPS,
    MAKING_STEPS,
    ComputationFailed,
    Evaluator,
    Scope,
    Scopes,
)
from podoverlay.engine.compute.inputs import RoleInputs
from podoverlay.engine.context import Context
from podoverlay.engine.select.match import patches_for, patches_for_fields
from podoverlay.errors import InvalidObject, format_location
from podoverlay.merge.target import POD_TEMPLATE, Target
from podoverlay.names import HOST_ACCESS_LABEL
from podoverlay.spec.expansion import ComputedFragment, Expanded
from podoverlay.spec.patch import Patch
from podoverlay.spec.paths import ALL_CONTAINERS, FIELD_PARTS
from podoverlay.spec.version import OverlayVersion
from podoverlay.tree import dig

EXPRESSION_FAILED = "ExpressionFailed"

_NO_HOST_ACCESS = (
    f"gives access to the host, which needs the label {HOST_ACCESS_LABEL}=allowed on the namespace"
)


class Computation:
    """One version of an overlay on one workload. Roles with the same values share their patches."""

    def __init__(self, version: OverlayVersion, context: Context) -> None:
        self._version, self._schema, self._owner = version, context.schema, context.owner
        self._evaluator = Evaluator(version, context)
        self.renew_budget = self._evaluator.renew_budget
        # Each by what it was made of.
        self._fragments: dict[tuple[object, ...], Expanded] = {}
        self._patches: dict[tuple[object, ...], Patch] = {}
        self._for_all_roles: dict[tuple[object, ...], tuple[Patch, ...]] = {}

    def patches(
        self,
        target: Target,
        inputs_of: Callable[[Target], RoleInputs],
        seen: list[Scopes] | None = None,
    ) -> tuple[Patch, ...]:
        """Returns the patches that reach a target, with their values in place. `seen` is for a
        caller that wants to see what was evaluated. Raises ComputationFailed.

        Fields get their values from the first of their templates on which the conditions hold.
        """
        if not target.fields:
            patches = patches_for(self._version, target, self._owner)
            made: tuple[Patch, ...] = ()
            while patches and patches[0].inherited_field:
                # Its expressions were written for roles, so a task must not fail for their sake.
                with contextlib.suppress(ComputationFailed):
                    made += self._made(patches[:1], inputs_of(target), self._patch, seen)
                patches = patches[1:]
            return made + (patches and self._made(patches, inputs_of(target), self._patch, seen))
        for pod, patches in patches_for_fields(self._version, target):
            if made := self._made(patches, inputs_of(pod), self._for_fields, seen):
                return made
        return ()

    def _made(
        self,
        patches: tuple[Patch, ...],
        inputs: RoleInputs,
        make: Callable[[Patch, Scopes], Patch],
        seen: list[Scopes] | None,
    ) -> tuple[Patch, ...]:
        content, likeness = self._version.content, (patches, inputs.target.shape is POD_TEMPLATE)
        is_shared = content.is_alike_on_all_roles and seen is None and make == self._patch
        if is_shared and likeness in self._for_all_roles:
            return self._for_all_roles[likeness]
        scopes, holds = Scopes(inputs), self._evaluator.holds
        made: tuple[Patch, ...] = ()
        if seen is not None:
            seen[:] = [scopes]
        try:
            if holds(content.when, scopes.main):
                made = tuple([make(it, scopes) for it in patches if holds(it.when, scopes.main)])
        except ComputationFailed as error:
            raise ComputationFailed(f"on {inputs.target.key}, {error}") from None
        if is_shared:
            self._for_all_roles[likeness] = made
        return made

    def _for_fields(self, patch: Patch, scopes: Scopes) -> Patch:
        parts = ((key, patch.computed[key]) for key in FIELD_PARTS if key in patch.computed)
        once = {key: self._expanded(part, scopes.main, scopes) for key, part in parts}
        return patch.for_target(once, None) if once else patch

    def _patch(self, patch: Patch, scopes: Scopes) -> Patch:
        if not patch.computed and not patch.selector:
            return patch
        is_pod = scopes.target.shape is POD_TEMPLATE
        once = {
            key: self._expanded(part, scopes.main, scopes)
            for key, part in patch.computed.items()
            if key not in (ALL_CONTAINERS, *FIELD_PARTS) and (is_pod or key != "template")
        }
        each = None
        if is_pod and patch.picks_containers:
            each = dict(self._selected_containers(patch, scopes))
        parts = patch, *map(id, once.values()), *((k, id(v)) for k, v in (each or {}).items())
        if parts not in self._patches:
            self._patches[parts] = patch.for_target(once, each)
        return self._patches[parts]

    def _selected_containers(
        self, patch: Patch, scopes: Scopes
    ) -> Iterator[tuple[Any, Expanded | None]]:
        """Yields the selected containers by name, each with its own `allContainers` if that is
        computed."""
        selector, computed = patch.selector, patch.computed.get(ALL_CONTAINERS)
        for container_list, container in scopes.main.inputs.containers_for(self._version):
            self._evaluator.spend(LOOKUP_STEPS)
            if selector and not selector.admits(container, container_list):
                continue
            scope = scopes.of(container)
            if not selector or self._evaluator.holds(selector.when, scope):
                part = self._expanded(computed, scope, scopes) if computed else None
                yield container.get("name"), part

    def _named_scope(self, container_list: str, name: Any, scopes: Scopes) -> Scope:
        """Returns the scope of a container. Within `template`, a container that is there already
        is the one being patched."""
        listed = dig(scopes.main.inputs.template, "spec", container_list) or ()
        self._evaluator.spend(LOOKUP_STEPS * len(listed) // 100)
        return next((scopes.of(it) for it in listed if it.get("name") == name), scopes.main)

    def _expanded(self, part: ComputedFragment, scope: Scope, scopes: Scopes) -> Expanded:
        evaluator = self._evaluator
        evaluator.spend(LOOKUP_STEPS * len(part.uses) // 4)
        outcomes = [
            evaluator.variable(name, self._named_scope(*named, scopes) if named else scope)
            for name, named in part.uses
        ]
        values = part, *[each.as_json for each in outcomes]
        if (expanded := self._fragments.get(values)) is None:
            words = self._version.content.words_behind(part)
            try:
                expanded = self._fragments[values] = part.expanded(outcomes, words, self._schema)
            except InvalidObject as error:
                raise ComputationFailed(f"the computed {error.problems[0]}") from None
            evaluator.spend(MAKING_STEPS, size=expanded.added_bytes)
        if expanded.host_grant and not evaluator.may_reach_the_host:
            place = format_location(expanded.host_grant)
            raise ComputationFailed(f"the computed {place} {_NO_HOST_ACCESS}")
        return expanded

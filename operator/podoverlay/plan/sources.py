"""Where a command is told to look, and its inputs if files are all that it needs."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

from podoverlay.files.manifests import Manifest
from podoverlay.kinds.registry import catalogue, offline_kinds
from podoverlay.plan.inputs import Inputs
from podoverlay.plan.intake import add_files
from podoverlay.plan.kinds import add_kinds_from
from podoverlay.schema.node import bundled_schema
from podoverlay.spec.version import CLUSTER_PREFIX


@dataclass(frozen=True)
class Sources:
    """The flags that name files and a cluster."""

    files: Sequence[str] = ()
    recursive: bool = False
    namespace: str | None = None
    all_namespaces: bool = False
    kubeconfig: str | None = None
    context: str | None = None
    # In a cluster it is found out.
    operator_namespace: str | None = None
    # Overlays to take as deleted, each as KIND/NAME.
    deleted: Sequence[str] = ()
    # The same for the live overlays that the files lack.
    prune: bool = False
    # The command also serves a caller who may read workloads, and no overlay.
    needs_no_overlays: bool = False

    def for_overlay(self, overlay: str) -> "Sources":
        """Returns where to look for an overlay's workloads. A cluster overlay is looked at in all
        namespaces, unless one or some files are given."""
        everywhere = overlay.startswith(CLUSTER_PREFIX) and not (self.namespace or self.files)
        return replace(self, all_namespaces=True) if everywhere else self

    @property
    def names_a_cluster(self) -> bool:
        named = self.kubeconfig or self.context or self.all_namespaces
        return bool(named or self.deleted or self.prune or not self.files)


def from_files(
    manifests: list[Manifest],
    namespace: str | None,
    errors: Sequence[str] = (),
    operator_namespace: str | None = None,
) -> Inputs:
    kinds = offline_kinds()
    errors = [*errors, *add_kinds_from(manifests, kinds, replaceable=catalogue())]
    inputs = Inputs(bundled_schema(), kinds, namespace or "default", is_offline=True, errors=errors)
    inputs.operator_namespace = operator_namespace or inputs.operator_namespace
    add_files(inputs, manifests)
    return inputs


def with_more_files(base: Inputs, manifests: list[Manifest]) -> Inputs:
    """Returns new inputs, for which the overlays of `base` are not read and checked again."""
    collections = {k: it for k, it in vars(base).items() if isinstance(it, dict | list | set)}
    copies: dict[str, Any] = {key: copy(it) for key, it in collections.items()}
    inputs = replace(base, index=base.index.copy(), **copies)
    add_files(inputs, manifests)
    return inputs

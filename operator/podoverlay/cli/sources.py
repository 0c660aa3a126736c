"""Decides between files and the cluster, and loads a command's inputs."""

from collections.abc import Sequence
from dataclasses import dataclass

from podoverlay.cli.inputs import Inputs
from podoverlay.kinds.registry import as_workload
from podoverlay.kinds.workload import Workload
from podoverlay.offline.files.manifests import Manifest, read_manifests
from podoverlay.schema.node import bundled_schema


@dataclass(frozen=True)
class Sources:
    files: Sequence[str] = ()
    recursive: bool = False
    namespace: str | None = None
    all_namespaces: bool = False
    kubeconfig: str | None = None
    context: str | None = None

    @property
    def names_a_cluster(self) -> bool:
        return bool(self.kubeconfig or self.context or self.all_namespaces or not self.files)


def offline(manifests: list[Manifest], namespace: str | None, errors: Sequence[str] = ()) -> Inputs:
    inputs = Inputs(bundled_schema(), namespace or "default", errors=list(errors))
    inputs.add_files(manifests)
    return inputs


def load(sources: Sources, kinds: Sequence[type[Workload]] = (), name: str = "") -> Inputs:
    """A command that needs workloads of some `kinds` takes them from the cluster if the files have
    none. `name` narrows that to one."""
    manifests, errors = read_manifests(sources.files, sources.recursive)
    self_sufficient = not kinds or any(as_workload(manifest.obj) for manifest in manifests)
    if errors or (self_sufficient and not sources.names_a_cluster):
        return offline(manifests, sources.namespace, errors)

    from podoverlay.cli.cluster import load_with_cluster

    return load_with_cluster(sources, manifests, kinds, name)

"""Decides between files and the cluster, and loads a command's inputs."""

from collections.abc import Sequence

from podoverlay.cli.output import warn
from podoverlay.kinds.kind import Kind
from podoverlay.kinds.registry import KindRegistry
from podoverlay.offline.files.manifests import read_manifests
from podoverlay.offline.inputs import Inputs
from podoverlay.offline.sources import Sources, from_files


def load(
    sources: Sources,
    kinds: KindRegistry,
    needed: Sequence[Kind] = (),
    name: str = "",
    with_pods: bool = False,
) -> Inputs:
    """A command that needs workloads of some kinds takes them from the cluster if the files have
    none. `name` narrows that to one."""
    manifests, errors = read_manifests(sources.files, sources.recursive)
    self_sufficient = not needed or any(kinds.workload(manifest.obj) for manifest in manifests)
    if errors or (self_sufficient and not sources.names_a_cluster):
        inputs = from_files(manifests, kinds, sources.namespace, errors)
    else:
        # The HTTP client takes a while to import, and most runs need none.
        from podoverlay.cli.cluster import load_with_cluster

        inputs = load_with_cluster(sources, manifests, kinds, needed, name, with_pods)
    warn(inputs.take_warnings())
    return inputs

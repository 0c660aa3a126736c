"""Decides between files and the cluster, and loads a command's inputs."""

from podoverlay.cli.output import warn
from podoverlay.cli.selection import Needed, all_workloads
from podoverlay.files.manifests import Manifest, read_manifests
from podoverlay.plan.inputs import Inputs
from podoverlay.plan.sources import Sources, from_files


def load(
    sources: Sources,
    needed: Needed | None = None,
    with_pods: bool = False,
    files: tuple[list[Manifest], list[str]] | None = None,
) -> Inputs:
    """Returns a command's inputs. A command that needs workloads takes them from the cluster if the
    files have none. `files` is for one that has read them already."""
    manifests, errors = files or read_manifests(sources.files, sources.recursive)
    inputs = from_files(manifests, sources.namespace, errors, sources.operator_namespace)
    self_sufficient = not needed or _has_workloads(inputs, needed)
    if not errors and (sources.names_a_cluster or not self_sufficient):
        # The HTTP client takes a while to import, and most runs need none.
        from podoverlay.cli.cluster import load_with_cluster

        inputs = load_with_cluster(sources, manifests, inputs, needed, with_pods)
    warn(inputs.take_warnings())
    return inputs


def _has_workloads(inputs: Inputs, needed: Needed) -> bool:
    """Returns whether the files hold any. A bystander counts only for a command that names a
    workload."""
    return any(
        needed is not all_workloads or not inputs.is_a_bystander(it) for it in inputs.workloads()
    )

"""`presets`: the overlays that a namespace's workloads can ask for."""

from functools import partial
from typing import TYPE_CHECKING

from podoverlay.cli.loading import load
from podoverlay.cli.output import say, warn, write
from podoverlay.cli.tables import Row, show_table
from podoverlay.engine import offered_presets, preset_entry
from podoverlay.errors import counted
from podoverlay.files.writer import to_json
from podoverlay.names import USE
from podoverlay.plan.inputs import Inputs
from podoverlay.plan.sources import Sources
from podoverlay.plan.unknown_namespaces import Need, asks_of_its_namespace
from podoverlay.spec.version import CLUSTER_PREFIX
from podoverlay.tree import Json

if TYPE_CHECKING:
    from podoverlay.kube.client import Client


def presets(sources: Sources, form: str) -> None:
    if sources.files:
        namespace, entries = _among(load(sources))
    else:
        from podoverlay.cli.connection import with_client

        namespace, entries = with_client(sources, partial(_in_the_cluster, sources))
    if form == "json":
        write(to_json({"namespace": namespace, "presets": entries}))
    elif entries:
        rows = [Row([it["overlay"], ", ".join(it["onlyFor"]), it["description"]]) for it in entries]
        show_table(["PRESET", "ONLY FOR", "DESCRIPTION"], rows)
    example = entries[0]["overlay"].removeprefix(CLUSTER_PREFIX) if entries else ""
    how = f'; a workload asks with an annotation such as {USE}: "{example}"' if example else ""
    say(f"namespace {namespace} offers {counted(len(entries), 'preset')}{how}")


async def _in_the_cluster(sources: Sources, client: "Client") -> tuple[str, list[Json]]:
    """Returns the presets. Most who may create workloads may not list cluster overlays, so the
    operator is asked."""
    from podoverlay.cli.cluster import Loader
    from podoverlay.cli.cluster_kinds import find_install
    from podoverlay.kube.probe import ask_for_presets

    namespace = sources.namespace or client.login.credentials.namespace
    kinds = (await find_install(client, namespace)).kinds
    if (entries := await ask_for_presets(client, kinds, namespace)) is not None:
        return namespace, entries
    return _among(await Loader(client, sources, []).load(None))


def _among(inputs: Inputs) -> tuple[str, list[Json]]:
    inputs.raise_errors()
    namespace = inputs.default_namespace
    if inputs.is_offline and namespace not in inputs.namespaces:
        unsure = (it for it in inputs.index.presets(namespace) if asks_of_its_namespace(it))
        inputs.warnings += (Need(it, [namespace]).warning(inputs) for it in unsure)
    warn(inputs.take_warnings())
    offered = offered_presets(inputs.namespace_context(namespace))
    return namespace, list(map(preset_entry, offered))

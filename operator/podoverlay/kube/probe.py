"""How a command asks the webhook what it knows of the install: by the dry run of an overlay.

That needs only the right to write overlays in one namespace, and tries the whole path to a replica.
The dry run of a workload asks for the presets, as those who use them may have no right to overlays.
"""

from typing import NamedTuple

import orjson

from podoverlay.engine.context import UpdateChecks
from podoverlay.engine.presets import offered_presets, preset_entry
from podoverlay.kinds.registry import KindRegistry
from podoverlay.kube.client import Client
from podoverlay.kube.cluster_view import ClusterView
from podoverlay.kube.errors import ApiError, Denied
from podoverlay.kube.resources import OVERLAYS
from podoverlay.names import PROBE
from podoverlay.resource import Resource
from podoverlay.tree import Json
from podoverlay.version import __version__

_MARK = "probe answered: "


class InstallFacts(NamedTuple):
    """What one replica knows, as it holds for one namespace."""

    version: str
    # The operator's user name.
    account: str
    replaces_pods: bool
    # By the name of a kind.
    update_checks: dict[str, UpdateChecks]


def probe_answer(view: ClusterView, kinds: KindRegistry, namespace: str) -> str:
    """The text with which the webhook refuses a probe."""
    rules, labels = view.rules, view.context(namespace).namespace_labels
    checks = {it.name: [*rules.update_checks(it, labels)] for it in kinds if it.update_webhook}
    facts = {"version": __version__, "account": rules.account, "updateChecks": checks}
    return _MARK + orjson.dumps(facts | {"replacesPods": rules.allow_replacing_pods}).decode()


async def probe(client: Client, namespace: str) -> InstallFacts | str:
    """Gives the refusal's text if that is no answer, and an empty one if the probe is admitted."""
    try:
        await _send_probe(client, OVERLAYS, namespace)
    except Denied as refusal:
        if not (answer := str(refusal).partition(_MARK)[2]):
            return str(refusal)
        facts = orjson.loads(answer)
        checks = {
            kind: UpdateChecks(digest, tuple(in_the_way))
            for kind, (digest, in_the_way) in facts["updateChecks"].items()
        }
        return InstallFacts(facts["version"], facts["account"], facts["replacesPods"], checks)
    return ""


def presets_answer(view: ClusterView, namespace: str) -> str:
    presets = map(preset_entry, offered_presets(view.context(namespace)))
    return _MARK + orjson.dumps(list(presets)).decode()


async def ask_for_presets(client: Client, kinds: KindRegistry, namespace: str) -> list[Json] | None:
    """None if the caller may create no kind of workload there, or the operator does not answer."""
    for kind in kinds:
        try:
            await _send_probe(client, kind.resource, namespace)
        except ApiError as error:
            if answer := str(error).partition(_MARK)[2]:
                return orjson.loads(answer)
    return None


async def _send_probe(client: Client, resource: Resource, namespace: str) -> None:
    metadata = {"generateName": "probe-", "annotations": {PROBE: "true"}}
    head = {"apiVersion": resource.api_version, "kind": resource.kind}
    await client.create(
        resource.path(namespace), head | {"metadata": metadata, "spec": {}}, dryRun="All"
    )

"""How a command asks the webhook what it knows of the install: by the dry run of an overlay.

That needs only the right to write overlays in one namespace, and tries the whole path to a replica.
"""

from typing import NamedTuple

import orjson

from podoverlay import __version__
from podoverlay.engine.context import UpdateChecks
from podoverlay.kinds.registry import KindRegistry
from podoverlay.kube.client import Client
from podoverlay.kube.cluster_view import ClusterView
from podoverlay.kube.errors import Denied
from podoverlay.kube.resources import OVERLAYS
from podoverlay.names import API_VERSION, PROBE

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
    metadata = {"generateName": "probe-", "annotations": {PROBE: "true"}}
    body = {"apiVersion": API_VERSION, "kind": OVERLAYS.kind, "metadata": metadata, "spec": {}}
    try:
        await client.create(OVERLAYS.path(namespace), body, dryRun="All")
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

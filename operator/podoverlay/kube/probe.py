"""How a command asks the webhook what it knows of the install: by a dry run that it refuses.

The dry run of an overlay needs only the right to write overlays in one namespace, and tries the
whole path to a replica. That of a workload serves those who have no right to overlays.
"""

import asyncio
import contextlib
from collections.abc import Iterable
from typing import Any, NamedTuple

import orjson

from podoverlay.engine import UpdateChecks, offered_presets, preset_entry
from podoverlay.kinds.kind import Kind
from podoverlay.kinds.registry import offline_kinds
from podoverlay.kube.client import Client
from podoverlay.kube.cluster_view import ClusterView
from podoverlay.kube.errors import ApiError, Denied, NotAllowed
from podoverlay.kube.resources import MUTATING, OVERLAYS
from podoverlay.names import GROUP, INSTALL_NAME, PROBE
from podoverlay.resource import Resource
from podoverlay.tree import Json, dig
from podoverlay.version import __version__

_MARK = "probe answered: "
# The annotation's value. With any other, a workload asks for the presets.
_ABOUT_THE_INSTALL = "install"


class InstallFacts(NamedTuple):
    """What one replica knows, as it holds for one namespace."""

    version: str
    # The operator's user name.
    account: str
    replaces_pods: bool
    # By the name of a kind.
    update_checks: dict[str, UpdateChecks]
    # The spec of each WorkloadKind that is on, and by name why each other is not.
    declared_kinds: list[Json]
    broken_kinds: dict[str, str]
    # The replica has lately turned a pod away.
    refused_a_pod: bool
    # Those of the namespace's labels that are podoverlay's own.
    our_labels: dict[str, str]

    @property
    def namespace(self) -> str:
        return self.account.split(":")[2]


def probe_answer(
    view: ClusterView, namespace: str, question: str = _ABOUT_THE_INSTALL, refused: bool = False
) -> str:
    """Returns the text with which the webhook refuses a probe."""
    context, rules, kinds = view.context(namespace), view.rules, view.kind_store.kinds
    if question != _ABOUT_THE_INSTALL:
        return _MARK + orjson.dumps(list(map(preset_entry, offered_presets(context)))).decode()
    labels = context.namespace_labels
    checks = {it.name: [*rules.update_checks(it, labels)] for it in kinds if it.update_webhook}
    facts = {
        "version": __version__,
        "account": rules.account,
        "updateChecks": checks,
        "replacesPods": rules.allow_replacing_pods,
        "kinds": [kind.description for kind in kinds.declared],
        "brokenKinds": kinds.broken,
        "refusedAPod": refused,
        "ourLabels": {key: it for key, it in labels.items() if key.startswith(f"{GROUP}/")},
    }
    return _MARK + orjson.dumps(facts).decode()


async def probe(client: Client, namespace: str) -> InstallFacts | str:
    """Returns the refusal's text if that is no answer, and an empty one if the probe is
    admitted."""
    try:
        await _send_probe(client, OVERLAYS, namespace, _ABOUT_THE_INSTALL)
    except Denied as refusal:
        return _facts(_answer_in(refusal)) or str(refusal)
    return ""


async def ask_about_the_install(client: Client, namespace: str) -> InstallFacts | None:
    """Returns the webhook's answer. None if the caller may create neither an overlay nor a
    workload, or no replica answers."""
    with contextlib.suppress(ApiError):
        try:
            answer = await probe(client, namespace)
            return answer if isinstance(answer, InstallFacts) else None
        except NotAllowed:
            return _facts(await _ask(client, offline_kinds(), namespace, _ABOUT_THE_INSTALL))
    return None


async def ask_for_presets(
    client: Client, kinds: Iterable[Kind], namespace: str
) -> list[Json] | None:
    """Returns the webhook's answer. None if the caller may create no kind of workload there, or the
    operator does not answer."""
    return await _ask(client, kinds, namespace, "presets")


async def namespace_of_the_service(client: Client) -> str:
    """Returns where the API server calls the operator. Empty if the caller may not see that."""
    with contextlib.suppress(ApiError):
        hooks = await client.get(MUTATING.path(name=INSTALL_NAME))
        return dig(hooks, "webhooks", 0, "clientConfig", "service", "namespace") or ""
    return ""


async def _ask(client: Client, kinds: Iterable[Kind], namespace: str, question: str) -> Any:
    async def through(kind: Kind) -> Any:
        try:
            await _send_probe(client, kind.resource, namespace, question)
        except ApiError as error:
            return _answer_in(error)

    answers = await asyncio.gather(*map(through, kinds))
    return next((answer for answer in answers if answer is not None), None)


def _answer_in(refusal: ApiError) -> Any:
    return orjson.loads(str(refusal).partition(_MARK)[2] or "null")


def _facts(answer: Any) -> InstallFacts | None:
    if not isinstance(answer, dict) or "ourLabels" not in answer:
        return None
    checks = {
        kind: UpdateChecks(digest, tuple(in_the_way))
        for kind, (digest, in_the_way) in answer["updateChecks"].items()
    }
    return InstallFacts(
        answer["version"],
        answer["account"],
        answer["replacesPods"],
        checks,
        answer["kinds"],
        answer["brokenKinds"],
        answer["refusedAPod"],
        answer["ourLabels"],
    )


async def _send_probe(client: Client, resource: Resource, namespace: str, question: str) -> None:
    metadata = {"generateName": "probe-", "annotations": {PROBE: question}}
    head = {"apiVersion": resource.api_version, "kind": resource.kind}
    await client.create(
        resource.path(namespace), head | {"metadata": metadata, "spec": {}}, dryRun="All"
    )

"""Webhooks to compare with. Two show what any webhook costs, and one is a stock Kopf handler."""

import asyncio
import base64
import copy
import ssl
import sys
from typing import Any

import kopf
import orjson
import uvloop
from aiohttp import web

from benchmarks.rules import APPEND, ONE, TEN, Rule, for_a_pod
from podoverlay.kube.credentials import load_credentials
from podoverlay.tree import Json

# A workload with this annotation gets the ten rules, and any other the one.
TEN_RULES = "example.com/ten-rules"
_RULES = (ONE, TEN), (for_a_pod(ONE), for_a_pod(TEN))


def add_values(obj: Json, rules: list[Rule]) -> None:
    roles = obj["spec"].get("workerGroupSpecs") or obj["spec"].get("tasks")
    for template in [role["template"] for role in roles] if roles else [obj]:
        for rule in rules:
            for place, value in rule.additions.items():
                parent: Any = template
                for step in place[:-1]:
                    parent = parent[step]
                if place[-1] == APPEND:
                    parent.append(value)
                else:
                    parent[place[-1]] = value


def serve(port: int, pair: tuple[str, str], patches: bool) -> None:
    """Its patch has the form that costs the API server least. It checks and records nothing."""

    async def answer(request: web.Request) -> web.Response:
        review = orjson.loads(await request.read())
        sent = review.pop("request")
        review["response"] = {"uid": sent["uid"], "allowed": True}
        if patches:
            obj, metadata = sent["object"], sent["object"]["metadata"]
            add_values(
                obj, _RULES[obj["kind"] == "Pod"][TEN_RULES in metadata.get("annotations", ())]
            )
            operations = [{"op": "add", "path": "/spec", "value": obj["spec"]}]
            if "billing" in metadata.get("labels", ()):
                operations.append(
                    {"op": "add", "path": "/metadata/labels", "value": metadata["labels"]}
                )
            patch = base64.b64encode(orjson.dumps(operations))
            review["response"] |= {"patchType": "JSONPatch", "patch": patch.decode()}
        return web.Response(body=orjson.dumps(review), content_type="application/json")

    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(*pair)
    app = web.Application(client_max_size=2**25)
    app.router.add_post("/mutate", answer)
    web.run_app(
        app,
        host="127.0.0.1",
        port=port,
        ssl_context=tls,
        access_log=None,
        loop=uvloop.new_event_loop(),
    )


def serve_kopf(port: int, pair: tuple[str, str], kubeconfig: str) -> None:
    @kopf.on.login()
    def login(**_: Any) -> kopf.ConnectionInfo:
        found = load_credentials(kubeconfig)
        token = (found.authorization() or "").removeprefix("Bearer ")
        return kopf.ConnectionInfo(server=found.server, ca_path=found.ca_file, token=token)

    @kopf.on.mutate("ray.io", "v1", "rayclusters", id="mutate")
    async def mutate(spec: Any, patch: Any, **_: Any) -> None:
        patched = copy.deepcopy(dict(spec))
        add_values({"spec": patched}, ONE)
        patch.spec["workerGroupSpecs"] = patched["workerGroupSpecs"]

    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.admission.server = kopf.WebhookServer(
        addr="127.0.0.1", port=port, certfile=pair[0], pkeyfile=pair[1]
    )
    asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
    kopf.run(settings=settings, standalone=True, clusterwide=True)


if __name__ == "__main__":
    name, port, folder, kubeconfig = sys.argv[1:]
    pair = f"{folder}/server.crt", f"{folder}/server.key"
    if name == "kopf":
        serve_kopf(int(port), pair, kubeconfig)
    else:
        serve(int(port), pair, patches=name == "bare")

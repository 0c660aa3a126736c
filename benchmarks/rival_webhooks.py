"""Two webhooks to compare with: one that does nothing, and a stock Kopf handler."""

import asyncio
import copy
import ssl
import sys
from typing import Any

import kopf
import orjson
import uvloop
from aiohttp import web

from benchmarks.work import NODE_SELECTOR, PROBE, TOLERATION, VARIABLE
from podoverlay.kube.credentials import load_credentials


def serve_nothing(port: int, chain: str) -> None:
    async def allow(request: web.Request) -> web.Response:
        review = orjson.loads(await request.read())
        review["response"] = {"uid": review.pop("request")["uid"], "allowed": True}
        return web.Response(body=orjson.dumps(review), content_type="application/json")

    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(chain)
    app = web.Application(client_max_size=2**25)
    app.router.add_post("/mutate", allow)
    web.run_app(
        app,
        host="127.0.0.1",
        port=port,
        ssl_context=tls,
        access_log=None,
        loop=uvloop.new_event_loop(),
    )


def serve_kopf(port: int, chain: str, kubeconfig: str) -> None:
    @kopf.on.login()
    def login(**_: Any) -> kopf.ConnectionInfo:
        found = load_credentials(kubeconfig)
        token = (found.authorization() or "").removeprefix("Bearer ")
        return kopf.ConnectionInfo(server=found.server, ca_path=found.ca_file, token=token)

    @kopf.on.mutate("ray.io", "v1", "rayclusters", id="mutate")
    async def mutate(spec: Any, patch: Any, **_: Any) -> None:
        groups = copy.deepcopy(spec["workerGroupSpecs"])
        for pod in (group["template"]["spec"] for group in groups):
            pod.setdefault("tolerations", []).append(TOLERATION)
            pod.setdefault("nodeSelector", {}).update(NODE_SELECTOR)
            pod["containers"][0].setdefault("env", []).append(VARIABLE)
            pod["containers"][0]["livenessProbe"] = PROBE
        patch.spec["workerGroupSpecs"] = groups

    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.admission.server = kopf.WebhookServer(
        addr="127.0.0.1", port=port, certfile=chain, pkeyfile=chain
    )
    asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
    kopf.run(settings=settings, standalone=True, clusterwide=True)


if __name__ == "__main__":
    name, port, chain, kubeconfig = sys.argv[1:]
    if name == "nothing":
        serve_nothing(int(port), chain)
    else:
        serve_kopf(int(port), chain, kubeconfig)

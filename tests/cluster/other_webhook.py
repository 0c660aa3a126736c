"""Someone else's mutating webhook for Volcano Jobs or pods."""

import base64
import json
import secrets
import ssl
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from podoverlay.pki import issue, new_authority

_POD = "/spec/tasks/0/template/spec"


def adds_a_sidecar(pod):
    sidecar = {"op": "add", "path": f"{_POD}/containers/-", "value": {"name": "mesh", "image": "m"}}
    return [sidecar] if len(pod["containers"]) == 1 else []


def overwrites_the_pool(pod):
    return [{"op": "add", "path": f"{_POD}/nodeSelector", "value": {"pool": "theirs"}}]


def stamps_each_write(pod):
    return [{"op": "add", "path": "/metadata/annotations/stamp", "value": secrets.token_hex(4)}]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        review["response"] = {"uid": request["uid"], "allowed": True}
        spec = request["object"]["spec"]
        pod = spec["tasks"][0]["template"]["spec"] if "tasks" in spec else spec
        if operations := self.server.operations_for(pod):
            patch = json.dumps(operations)
            review["response"] |= {
                "patchType": "JSONPatch",
                "patch": base64.b64encode(patch.encode()).decode(),
            }
        body = json.dumps(review).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def other_webhook(api, folder, operations_for, reinvocation="Never", order="zz", of_pods=False):
    """Webhooks are called in the order of names, so by default it runs after ours."""
    now, day = datetime.now(UTC), timedelta(days=1)
    authority = new_authority("other", now, day)
    pair = issue(authority, ["127.0.0.1"], now, day)
    (folder / "other.pem").write_bytes(pair.certificate_pem + pair.key_pem)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(folder / "other.pem")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.operations_for = operations_for
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        webhook = {
            "name": "mesh.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "reinvocationPolicy": reinvocation,
            "clientConfig": {
                "url": f"https://127.0.0.1:{server.server_port}",
                "caBundle": base64.b64encode(authority.certificate_pem).decode(),
            },
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": api.namespace}},
            "rules": [
                {
                    "apiGroups": ["" if of_pods else "batch.volcano.sh"],
                    "apiVersions": ["*"],
                    "resources": ["pods" if of_pods else "jobs"],
                    "operations": ["CREATE", "UPDATE"],
                }
            ],
        }
        head = {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "MutatingWebhookConfiguration",
        }
        configuration = api.create(
            head | {"metadata": {"name": f"{order}-{api.namespace}"}, "webhooks": [webhook]}
        )
        try:
            yield
        finally:
            api.delete(configuration)
            server.shutdown()

"""Calls a replica's ports directly. An address on loopback stands for a pod's."""

import http.client
import json
import ssl

from tests.support.api import eventually
from tests.support.builders import template, y


def review(obj, namespace="default", **request):
    given = {"uid": "1", "operation": "CREATE", "namespace": namespace, "object": obj}
    return {"request": given | request}


def call(port, address, path, body=None, tls=True, certificate=None):
    """The answer's status and text."""
    source = {"source_address": (address, 0), "timeout": 30}
    connection = http.client.HTTPConnection("127.0.0.1", port, **source)
    if tls:
        context = ssl.create_default_context()
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if certificate:
            context.load_cert_chain(certificate)
        connection = http.client.HTTPSConnection("127.0.0.1", port, context=context, **source)
    connection.request("GET" if body is None else "POST", path, json.dumps(body) if body else None)
    response = connection.getresponse()
    return response.status, response.read().decode()


def pod_at(api, address, phase="Running", **spec):
    pod = y("apiVersion: v1, kind: Pod, metadata: {generateName: caller-}")
    # The operator's namespace is restricted.
    pod |= template(schedulerName="none", securityContext=y("runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}"), **spec)  # fmt: skip
    pod["spec"]["containers"][0] |= y("securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}")  # fmt: skip
    stored = eventually(lambda: api.create(pod))
    api.set_status(stored, phase=phase, podIP=address)
    # The operator reads the API server's cache.
    cached = {"fieldSelector": f"status.podIP={address}", "resourceVersion": "0"}
    eventually(lambda: api.list("v1", "Pod", **cached))
    return stored

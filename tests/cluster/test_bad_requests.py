"""Requests that no API server would send get a clear answer, and the webhook goes on serving."""

import base64
import http.client
import json
import ssl

import pytest

from podoverlay.limits import REQUEST_BYTES, REQUEST_VALUES
from tests.support.builders import (
    applied,
    main_of,
    overlay,
    pool,
    pool_of,
    ray_cluster,
    template,
    volcano_job,
)
from tests.support.callers import review


def connect(cluster):
    bundle = cluster.plane.kubectl(
        "get", "secret/podoverlay-tls", "-n", "podoverlay-system", "-o", r"jsonpath={.data.ca\.crt}"
    )
    tls = ssl.create_default_context(cadata=base64.b64decode(bundle).decode())
    # The certificate is for the name of the Service.
    tls.check_hostname = False
    return http.client.HTTPSConnection("127.0.0.1", cluster.replica.port, context=tls, timeout=30)


def post(cluster, body, path="/mutate", **headers):
    connection = connect(cluster)
    connection.request("POST", path, body if isinstance(body, bytes) else json.dumps(body), headers)
    response = connection.getresponse()
    return response.status, response.read().decode()


@pytest.mark.parametrize("path", ["/mutate", "/validate"])
@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"\xff{",
        b"[" * 100_000,
        [],
        {"request": {}},
        review(None),
        review([]),
        review({}, operation="UPDATE"),
    ],
    ids=["empty", "noise", "deep", "list", "no-uid", "no-object", "list-object", "no-old"],
)
def test_a_malformed_request(cluster, path, body):
    status, text = post(cluster, body, path)
    assert status == 400
    assert "JSON" in text or "AdmissionReview" in text


def test_an_oversized_request_is_refused_unread(cluster):
    assert post(cluster, b"{", **{"Content-Length": str(REQUEST_BYTES + 1)}) == (
        413,
        "the request is larger than 8 MiB\n",
    )


@pytest.mark.parametrize(("chunks", "status"), [(0, 200), (9, 413)])
def test_a_chunked_request(cluster, chunks, status):
    connection = connect(cluster)
    connection.request(
        "POST",
        "/mutate?timeout=10s",
        iter([*[b" " * 2**20] * chunks, json.dumps(review({})).encode()]),
    )
    assert connection.getresponse().status == status


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"\x00noise\r\n\r\n", b"400"),
        (b"POST /mutate HTTP/1.1\r\nContent-Length: -1\r\n\r\n", b"400"),
        (b"GET /other HTTP/1.0\r\n\r\n", b"404"),
    ],
)
def test_bad_http(cluster, sent, status):
    connection = connect(cluster)
    connection.send(sent)
    assert connection.sock.recv(100).split()[1] == status


def test_odd_workloads_and_a_large_one(api, cluster):
    api.create(pool())
    deep, large = volcano_job(), volcano_job()
    main_of(deep)["future"] = json.loads("[" * 400 + "]" * 400)
    main_of(large)["args"] = ["<" * 3_000_000]
    answers = [
        json.loads(post(cluster, review(obj, api.namespace, **more))[1])["response"]
        for obj, more in (
            (deep, {}),
            (ray_cluster() | {"spec": {"workerGroupSpecs": [{"template": 5}]}}, {}),
            (ray_cluster() | {"metadata": []}, {}),
            (large, {"operation": "UPDATE", "oldObject": large}),
        )
    ]
    assert [answer["allowed"] for answer in answers] == [False, True, True, True]
    assert "nested more than 100" in answers[0]["status"]["message"]
    assert "spec.workerGroupSpecs[0].template: expected a map" in answers[1]["warnings"][0]
    assert pool_of(api.try_out(volcano_job())) == "gpu"


def test_a_request_with_too_many_values_is_refused_unparsed(cluster):
    status, text = post(cluster, review({"spec": [[]] * REQUEST_VALUES}))
    assert (status, text) == (413, "the request holds more than 600,000 keys and values\n")


def test_a_small_create_that_would_grow_without_bound_is_admitted_without_that_overlay(api):
    api.create(overlay("large", allContainers={"args": ["x" * 100_000]}))
    api.create(pool())
    pod = template(initContainers=[{"name": f"c{n}", "image": "a"} for n in range(25)])
    assert applied(api.create(volcano_job(tasks={f"t{n}": pod for n in range(25)}))) == ["patch"]
    assert "would pass the limit of 4 MiB" in api.warnings
    assert api.settled(overlay("large"), skipped=1)["workloads"][0]["reason"] == "WouldBreak"

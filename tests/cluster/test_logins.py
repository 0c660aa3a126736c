"""The ways to log in that a kubeconfig or a pod gives."""

import asyncio
import json
import sys
from datetime import timedelta
from functools import partial

import pytest
from kubernetes.config import incluster_config

from podoverlay.kube import credentials
from podoverlay.kube.client import Client
from tests.support.commands import podoverlay

WHO_AM_I = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


@pytest.fixture
def kubeconfig(cluster, tmp_path):
    def write(user):
        cluster.plane.write_kubeconfig(tmp_path / "config", user)
        return str(tmp_path / "config")

    return write


def plugin(code):
    version = "client.authentication.k8s.io/v1"
    return {"exec": {"apiVersion": version, "command": sys.executable, "args": ["-c", code]}}


def diff(api, kubeconfig, **options):
    return podoverlay("diff", "-n", api.namespace, KUBECONFIG=kubeconfig, **options)


async def user_of(client):
    return (await client.create(WHO_AM_I, {}))["status"]["userInfo"]


def test_a_login_plugin_logs_in(api, cluster, kubeconfig):
    answer = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
    answer["status"] = {"token": cluster.plane.token}
    assert "0 workloads" in diff(api, kubeconfig(plugin(f"print({json.dumps(answer)!r})"))).stderr


@pytest.mark.parametrize(
    ("user", "cause"),
    [
        (plugin("raise SystemExit('the SSO session has expired')"), "the SSO session has expired"),
        (plugin("print('hello')"), "failed to decode"),
        ({"exec": plugin("")["exec"] | {"command": "no-such-plugin"}}, "no-such-plugin"),
    ],
)
def test_a_failing_plugin_is_named_with_its_cause(api, kubeconfig, user, cause):
    message = diff(api, kubeconfig(user), expect=2).stderr
    assert "the login plugin of the kubeconfig" in message
    assert cause in message


@pytest.mark.parametrize("form", ["{}\n", "{}\r\n", "\ufeff{}\r\n"])
def test_a_token_file_as_editors_save_it(api, cluster, kubeconfig, tmp_path, form):
    (tmp_path / "token").write_bytes(form.format(cluster.plane.token).encode())
    assert "0 workloads" in diff(api, kubeconfig({"tokenFile": "token"})).stderr


def test_impersonation_lowers_a_commands_rights(api, cluster, kubeconfig):
    lowered = kubeconfig({"token": cluster.plane.token, "as": "ada"})
    assert 'User "ada" cannot list' in diff(api, lowered, expect=2).stderr


def test_every_part_of_an_impersonation_is_sent(cluster, kubeconfig):
    extra = {"example.com/scope": ["a", "b"]}
    user = {"as": "ada", "as-uid": "7", "as-groups": ["ml", "ops"], "as-user-extra": extra}
    path = kubeconfig({"token": cluster.plane.token, **user})

    async def ask():
        async with Client(partial(credentials.load_credentials, path)) as client:
            return await user_of(client)

    groups = ["ml", "ops", "system:authenticated"]
    assert asyncio.run(ask()) == {"username": "ada", "uid": "7", "groups": groups, "extra": extra}


class ImpatientLoader(incluster_config.InClusterConfigLoader):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self._token_refresh_period = timedelta(0)  # it is a minute


@pytest.mark.parametrize("source", ["pod", "tokenFile"])
def test_a_new_token_is_used_while_the_old_one_still_works(
    api, cluster, kubeconfig, tmp_path, monkeypatch, source
):
    token = tmp_path / "token"
    if source == "pod":
        (tmp_path / "namespace").write_text(api.namespace)
        monkeypatch.setenv("KUBECONFIG", "/nonexistent")
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", cluster.plane.url.rpartition(":")[2])
        monkeypatch.setattr(credentials, "_ACCOUNT_NAMESPACE", tmp_path / "namespace")
        monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(token))
        monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(cluster.plane.ca_file))
        monkeypatch.setattr(incluster_config, "InClusterConfigLoader", ImpatientLoader)
    else:
        monkeypatch.setenv("KUBECONFIG", kubeconfig({"tokenFile": str(token)}))

    def issue(account):
        api.kubectl("create", "serviceaccount", account)
        token.write_text(api.kubectl("create", "token", account).stdout.strip())

    async def rotate():
        async with Client(credentials.load_credentials) as client, asyncio.timeout(20):
            before = after = (await user_of(client))["username"]
            issue("second")
            while after == before:
                after = (await user_of(client))["username"]
                await asyncio.sleep(0.05)
            return [name.rpartition(":")[2] for name in (before, after)]

    issue("first")
    assert asyncio.run(rotate()) == ["first", "second"]

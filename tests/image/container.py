"""Runs the built image as its pod would be run, but on loopback."""

import json
import os
import subprocess
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

from podoverlay.names import INSTALL_NAME, OPERATOR_NAMESPACE
from podoverlay.sandbox.installation import Replica
from podoverlay.sandbox.process import Process, free_port

# `make test-image` sets both.
IMAGE, BUILDER = os.environ.get("TEST_IMAGE"), os.environ.get("BUILDER", "docker")


class Container(Replica):
    def __init__(self, command, log, http_port):
        self.http_port = http_port
        Process.__init__(self, command, log)


@contextmanager
def launcher(*options):
    """Gives the words that run a program in the image, as the image's own user."""
    if BUILDER == "docker":
        confined = ["--read-only", "--tmpfs=/tmp", "--cap-drop=ALL"]
        yield [
            "docker",
            "run",
            "--rm",
            "--network=host",
            "--entrypoint=",
            *confined,
            *options,
            IMAGE,
        ]
        return
    name = _output("buildah", "from", "--pull-never", IMAGE)
    try:
        yield ["buildah", "run", "--network=host", *options, name, "--"]
    finally:
        _output("buildah", "rm", name)


@contextmanager
def operator_from_image(installation):
    plane, http_port = installation.plane, free_port()
    server = urlsplit(plane.url)
    options = [
        f"--volume={_account_files(plane)}:/run/secrets/kubernetes.io/serviceaccount:ro",
        f"--env=KUBERNETES_SERVICE_HOST={server.hostname}",
        f"--env=KUBERNETES_SERVICE_PORT={server.port}",
    ]
    local = ["--host=127.0.0.1", f"--webhook-port={installation.port}", f"--http-port={http_port}"]
    with ExitStack() as stack:
        command = [
            *stack.enter_context(launcher(*options)),
            *_entrypoint(),
            *installation.arguments,
        ]
        container = Container([*command, *local], plane.folder / "image.log", http_port)
        # On SIGTERM both tools end the container. After SIGKILL it could live on.
        stack.callback(container.child.wait, 30)
        stack.callback(container.child.terminate)
        yield container


def _account_files(plane):
    token = plane.kubectl("create", "token", INSTALL_NAME, f"--namespace={OPERATOR_NAMESPACE}")
    files = {
        "token": token.strip(),
        "namespace": OPERATOR_NAMESPACE,
        "ca.crt": plane.ca_file.read_text(),
    }
    (folder := plane.folder / "account").mkdir()
    folder.chmod(0o755)
    for name, text in files.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o644)
    return folder


def _entrypoint():
    if BUILDER == "docker":
        return json.loads(_output("docker", "image", "inspect", IMAGE))[0]["Config"]["Entrypoint"]
    described = json.loads(_output("buildah", "inspect", "--type=image", IMAGE))
    return described["OCIv1"]["config"]["Entrypoint"]


def _output(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()

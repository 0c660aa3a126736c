"""`render` inside the real kustomize and helm."""

import os
import subprocess

import yaml

from tests.support.builders import ROOT, applied, env, pool, pool_of, ray_cluster
from tests.support.commands import SCRIPTS
from tools.programs import program


def run(name, *arguments, home, check=True):
    environment = {"PATH": f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}", "HOME": str(home)}
    done = subprocess.run(
        [program(name), *arguments], capture_output=True, text=True, env=environment
    )
    assert bool(done.returncode) != check, done.stderr
    return done.stdout if check else done.stderr


def write(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, obj in files.items():
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(obj))


def test_a_kustomize_function(tmp_path):
    transformer = pool(cluster=True)
    function = yaml.safe_dump({"exec": {"path": "podoverlay-krm"}})
    transformer["metadata"]["annotations"] = {"config.kubernetes.io/function": function}
    kustomization = {
        "namespace": "ml",
        "resources": ["cluster.yaml", "more.yaml"],
        "transformers": ["overlay.yaml"],
    }
    write(
        tmp_path,
        kustomization=kustomization,
        cluster=ray_cluster(),
        more=env(),
        overlay=transformer,
    )
    build = ("kustomize", "build", "--enable-alpha-plugins", "--enable-exec", tmp_path)
    cluster = yaml.safe_load(run(*build, home=tmp_path))
    assert (pool_of(cluster), applied(cluster)) == ("gpu", ["patch", "cluster/patch"])

    transformer["metadata"]["annotations"]["podoverlay.dev/no-record"] = "true"
    write(tmp_path, overlay=transformer)
    assert yaml.safe_load(run(*build, home=tmp_path))["metadata"] == {
        "name": "train",
        "namespace": "ml",
    }

    write(tmp_path, overlay=transformer | {"spec": {"templat": {}}})
    assert 'did you mean "template"' in run(*build, home=tmp_path, check=False)


def test_a_helm_post_renderer(tmp_path):
    write(tmp_path / "chart", Chart={"apiVersion": "v2", "name": "ml", "version": "1.0.0"})
    write(tmp_path / "chart" / "templates", cluster=ray_cluster("{{ .Release.Name }}"))
    write(tmp_path / "overlays", pool=pool())
    run("helm", "plugin", "install", ROOT / "manifests/helm-post-renderer", home=tmp_path)
    flags = (
        "--post-renderer=podoverlay",
        f"--post-renderer-args=--filename={tmp_path / 'overlays'}",
    )
    cluster = yaml.safe_load(
        run("helm", "template", "nightly", tmp_path / "chart", *flags, home=tmp_path)
    )
    assert (cluster["metadata"]["name"], pool_of(cluster)) == ("nightly", "gpu")

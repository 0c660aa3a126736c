"""Files as people save them."""

import json
import subprocess

import pytest
import yaml

from podoverlay.errors import UserError
from podoverlay.files.manifests import parse_manifests, read_manifests
from podoverlay.files.writer import to_yaml
from podoverlay.sandbox.binaries import kubernetes_binaries
from tests.support.builders import pool, ray_cluster

OBJECTS = [pool(), ray_cluster(annotations={"note": "größe 🚀"})]
CLEAN = yaml.safe_dump_all(OBJECTS, allow_unicode=True)
AS_LIST = {"apiVersion": "v1", "kind": "List", "items": OBJECTS}
HEAD = "apiVersion: v1\nkind: Thing\nmetadata: {name: a}\n"
SAVED = {
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 BE": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "empty documents": f"---\n# nothing\n---\n{CLEAN}\n---\n...\n".encode(),
    "JSON stream": "\n".join(json.dumps(obj, indent="\t") for obj in OBJECTS).encode(),
    "JSON between dashes": "\n---\n".join(map(json.dumps, OBJECTS)).encode(),
    "JSON List": json.dumps(AS_LIST).encode(),
    "YAML List": yaml.safe_dump(AS_LIST).encode(),
    "flow style": yaml.safe_dump_all(OBJECTS, default_flow_style=True).encode(),
}


def read(text):
    return [
        manifest.obj
        for manifest in parse_manifests(
            text if isinstance(text, bytes) else text.encode(), "f.yaml"
        )
    ]


@pytest.mark.parametrize("form", SAVED)
def test_it_reads_as_the_clean_file(form):
    assert read(SAVED[form]) == OBJECTS


SCALARS = [
    *(
        "0644",
        "0o17",
        "0x1F",
        "0b11",
        "089",
        "1_000",
        "+1",
        "-0",
        "1e3",
        "1E-2",
        "1.",
        ".5",
        "1.0",
        "1.10",
        "1e",
    ),
    *(
        "on",
        "Off",
        "y",
        "N",
        "yes",
        "tRue",
        "~",
        "null",
        "12:30",
        "1:2:3",
        "2026-12-25",
        "2026-12-25T10:00:00Z",
    ),
    *(
        "=",
        "0x",
        "1.2.3",
        "1Gi",
        "9223372036854775807",
        "!!str 5",
        "!!binary aGk=",
        "'0644'",
        "_1",
        "-",
    ),
]


def kubectl_reads(text):
    command = [
        kubernetes_binaries() / "kubectl",
        "label",
        "--local",
        "-f",
        "-",
        "-o",
        "json",
        "a=b",
    ]
    return json.loads(
        subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout
    )["spec"]


def test_values_are_read_as_kubectl_reads_them():
    text = (
        HEAD + "spec:\n" + "".join(f"  k{n}: {scalar}\n" for n, scalar in enumerate(SCALARS[:-1]))
    )
    text += "  on: 1\n  5: 2\n  base: &base {a: 1, b: 1}\n  more: &more {a: 2, c: 2}\n"
    text += "  merged: {<<: [*base, *more], b: 3}\n  late: {b: 3, <<: *base}\n"
    assert read(text)[0]["spec"] == kubectl_reads(text)


def test_values_are_written_so_that_kubectl_reads_them_back():
    texts = [
        *SCALARS,
        "",
        " a",
        "a\nb\n",
        "a \n\tb",
        "<<",
        ".inf",
        "a: b",
        "#",
        "\x85",
        "\u2028",
        "\x1b",
        "é🚀",
    ]
    obj = read(HEAD)[0] | {
        "spec": {
            "values": [*texts, 0.5, 1e-7, 10**12, True, None],
            "keys": dict.fromkeys(set(texts) - {"<<"}, 1),
        }
    }
    assert kubectl_reads(to_yaml([obj])) == obj["spec"] == read(to_yaml([obj]))[0]["spec"]


BOMB = (
    HEAD
    + "a0: &a0 [x]\n"
    + "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(30))
)
BROKEN = {
    HEAD + "kind: Other": 'f.yaml:4: the key "kind" is repeated from line 2',
    '{"kind": "A",\n"kind": "B"}': 'f.yaml:2: the key "kind" is repeated',
    HEAD + "spec:\n\ta: 1": "f.yaml:5: indented with a tab",
    HEAD + "spec: [a": "not valid YAML",
    HEAD + "names: [*gpu]": "f.yaml:4: YAML reads *gpu as an alias",
    HEAD + "spec: &a [*a]": "ends before it",
    HEAD + "spec: {{ .Values.a }}": "f.yaml:4: a key must be a string",
    HEAD + "a: .inf": "f.yaml:4: .inf can't be written as JSON",
    HEAD + "a: \x00": "f.yaml:4: holds a control character",
    "```yaml\n" + HEAD: "f.yaml:1: this line is a Markdown code fence",
    HEAD.replace(": ", ":\xa0"): "f.yaml:1: holds a no-break space",
    BOMB: "aliases expand to more than",
    HEAD + "a: " + "[" * 100_000: "nest",
    '{"a": ' * 100_000: "nested more than 100",
    "- a": "f.yaml:1: expected an object, got a list",
    HEAD + "---\nkind: A": "f.yaml:5: this is not a Kubernetes object: it has no apiVersion",
    HEAD.encode() + b"a: \xe9": "f.yaml:4: not UTF-8",
}


@pytest.mark.parametrize("text", BROKEN, ids=[message[-30:] for message in BROKEN.values()])
def test_a_broken_file_names_the_place(text):
    with pytest.raises(UserError) as refusal:
        read(text)
    assert BROKEN[text] in str(refusal.value)


def test_a_folder_may_hold_other_files(tmp_path):
    (tmp_path / "sub").mkdir()
    files = {
        "a.yaml": CLEAN,
        "README.md": "# x",
        "values.yaml": "a: 1",
        "list.json": "[1]",
        ".hidden.yaml": "\t",
        "sub/b.yml": HEAD,
    }
    files["kustomization.yaml"] = "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization"
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    for recursive, count in ((False, 2), (True, 3)):
        manifests, errors = read_manifests([str(tmp_path)], recursive)
        assert (len(manifests), errors) == (count, [])


def test_the_limit_on_aliases_is_for_the_whole_file():
    levels = "".join(f"l{n + 1}: &l{n + 1} [{', '.join([f'*l{n}'] * 10)}]\n" for n in range(5))
    document = f"{HEAD}l0: &l0 x\n{levels}---\n"
    assert len(parse_manifests(document.encode(), "f.yaml")) == 1
    with pytest.raises(UserError, match="aliases expand to more than"):
        parse_manifests(document.encode() * 20, "f.yaml")


def test_values_that_python_holds_equal_are_each_written_as_they_are():
    assert to_yaml([[0.0, -0.0, 0, False, 0.0]]) == "- 0.0\n- -0.0\n- 0\n- false\n- 0.0\n"

"""Whatever is put where in the examples, a command answers, with the exit status that its answer calls for."""

import json
import os
import random

import pytest
import yaml
from click.testing import CliRunner

from podoverlay.cli.main import commands
from tests.support.builders import ROOT, fresh, places

ODD = [
    None,
    5,
    -1.5,
    True,
    "",
    "x",
    [],
    {},
    [5],
    [None],
    [[]],
    {"a": 5},
    {"a": []},
    [{}],
    [{"name": 5}],
]
ROUNDS = int(os.environ.get("ROUNDS", "120"))


@pytest.mark.parametrize(
    "example", sorted(path.parent.name for path in ROOT.glob("examples/*/overlay.yaml"))
)
def test_no_traceback(example):
    files = sorted((ROOT / "examples" / example).glob("*.yaml"))
    clean = [obj for file in files for obj in yaml.safe_load_all(file.read_text())]
    target = f"{clean[-1]['kind']}/{clean[-1]['metadata']['name']}"
    chance, codes = random.Random(example), set()
    for _ in range(ROUNDS):
        objects = fresh(clean)
        parent, key = chance.choice(list(places(objects)))
        parent[key] = chance.choice(ODD)
        command = chance.choice([["render"], ["diff"], ["explain", target]])
        text = "\n".join(map(json.dumps, objects))
        done = CliRunner(env={"KUBECONFIG": "/nonexistent"}).invoke(
            commands, [*command, "-f", "-"], text
        )
        case = command, key, parent[key], done.output, done.exception
        assert isinstance(done.exception, SystemExit | None), case
        # Exit status 2 comes with a message and no result, and 1 only from a diff with changes.
        assert (done.exit_code == 2) == ("error: " in done.stderr), case
        if done.exit_code == 2:
            assert not done.stdout, case
        elif command == ["diff"]:
            assert done.exit_code == ("0 would change" not in done.stderr), case
        else:
            assert (done.exit_code, bool(done.stdout)) == (0, True), case
        codes.add(done.exit_code)
    assert codes >= {0, 2}

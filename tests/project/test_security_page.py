"""docs/security.md and the chart's RBAC name the same rights."""

import re

import pytest

from podoverlay.names import AGGREGATE_LABEL
from tests.support.builders import ROOT
from tools.generate import CHART, chart_objects

PAGE = (ROOT / "docs/security.md").read_text()
CATALOGUE = ",".join(file.stem for file in (CHART / "kinds").glob("*.yaml"))


def rows_under(heading):
    section = PAGE.partition(f"# {heading}\n")[2].partition("\n#")[0]
    return [
        line.strip("| ").split(" | ") for line in section.splitlines() if line.startswith("| `")
    ]


def rights_in(rows):
    return {
        (resource, verb)
        for resources, verbs, *_ in rows
        for resource in re.findall("`(.*?)`", resources)
        for verb in verbs.split(", ")
    }


def as_written(group, resource, name):
    plural, slash, subresource = resource.partition("/")
    return f"{plural}{group and '.'}{group}{slash}{subresource}{name and ':'}{name}"


def rights_of(roles):
    return {
        (as_written(group, resource, name), verb)
        for role in roles
        for rule in role.get("rules", ())
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for name in rule.get("resourceNames", [""])
        for verb in rule["verbs"]
    }


def operator_roles(*flags):
    objects = chart_objects(*flags)
    bound = {
        (obj["roleRef"]["kind"], obj["roleRef"]["name"])
        for obj in objects
        if any(subject["kind"] == "ServiceAccount" for subject in obj.get("subjects", ()))
    }
    roles = {(obj["kind"], obj["metadata"]["name"]): obj for obj in objects if obj["kind"].endswith("Role")}  # fmt: skip
    assert bound <= roles.keys(), "the account is bound to a role from outside the chart"
    return [it for key, it in roles.items() if key in bound or AGGREGATE_LABEL in it["metadata"]["labels"]]  # fmt: skip


def test_the_default_rights_are_listed_with_their_reach():
    rows, roles = rows_under("The operator's rights"), operator_roles()
    assert rights_in(rows[:-4]) == rights_of(it for it in roles if it["kind"] == "ClusterRole")
    assert rights_in(rows[-4:]) == rights_of(it for it in roles if it["kind"] == "Role")


@pytest.mark.parametrize(
    ("heading", "value", "takes_away"),
    [
        (
            "With cert-manager",
            "certManager.enabled=true",
            (":podoverlay-tls", "admissionregistration.k8s.io:podoverlay"),
        ),
        ("With pendingPods", "pendingPods.enabled=true", ()),
        ("With more kinds", f"kinds={{{CATALOGUE}}}", ()),
    ],
)
def test_the_rights_that_an_option_brings_are_listed(heading, value, takes_away):
    kept = {
        (resource, verb)
        for resource, verb in rights_in(rows_under("The operator's rights"))
        if not resource.endswith(takes_away)
    }
    assert kept | rights_in(rows_under(heading)) == rights_of(operator_roles(f"--set={value}"))


def test_every_other_role_is_listed_as_a_users():
    operators = operator_roles()
    others = [it for it in chart_objects() if it["kind"].endswith("Role") and it not in operators]
    listed = {name.strip("`"): rights_in([row]) for name, *row in rows_under("The users' rights")}
    assert listed == {role["metadata"]["name"]: rights_of([role]) for role in others}

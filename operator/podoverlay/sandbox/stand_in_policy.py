"""A policy in place of Volcano's webhook, which refuses any change to a Job's templates."""

from podoverlay.install.volcano_exemption import exemption
from podoverlay.kinds.kind import Kind
from podoverlay.kube.resources import POLICIES, POLICY_BINDINGS
from podoverlay.tree import Json

STAND_IN_POLICY = "volcano-stand-in"


def volcano_stand_in(
    kind: Kind,
    exempt_account: str = "",
    name: str = STAND_IN_POLICY,
    message: str = "job updates may not change task templates",
) -> list[Json]:
    """The policy and its binding."""
    rule = {"apiGroups": [kind.resource.group], "resources": [kind.resource.plural]}
    old, new = (f"{it}.spec.tasks.map(task, task.template)" for it in ("oldObject", "object"))
    policy = {
        "matchConstraints": {
            "resourceRules": [rule | {"apiVersions": ["*"], "operations": ["UPDATE"]}]
        },
        "matchConditions": [exemption(exempt_account)] if exempt_account else [],
        "validations": [
            {"expression": f"{old} == {new}", "reason": "Forbidden", "message": message}
        ],
    }
    binding = {"policyName": name, "validationActions": ["Deny"]}
    return [
        {"apiVersion": it.api_version, "kind": it.kind, "metadata": {"name": name}, "spec": spec}
        for it, spec in ((POLICIES, policy), (POLICY_BINDINGS, binding))
    ]

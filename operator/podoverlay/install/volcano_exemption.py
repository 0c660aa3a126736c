"""The patch that lets the operator's updates past Volcano's check, and so lets its Jobs follow."""

from podoverlay.kinds.kind import Kind
from podoverlay.kube.resources import VALIDATING
from podoverlay.names import INSTALL_NAME
from podoverlay.tree import Json

STOCK_CONFIGURATION = "volcano-admission-service-jobs-validate"


def exemption(account: str) -> Json:
    """Returns the condition that exempts the operator, by user name, since anyone can send a field
    manager."""
    expression = f"request.operation != 'UPDATE' || request.userInfo.username != '{account}'"
    return {"name": f"exempt-{INSTALL_NAME}", "expression": expression}


def exemption_patch(kind: Kind, account: str) -> Json:
    """Returns a strategic merge patch, for kustomize and for `kubectl patch --patch-file`."""
    return {
        "apiVersion": VALIDATING.api_version,
        "kind": VALIDATING.kind,
        "metadata": {"name": STOCK_CONFIGURATION},
        "webhooks": [{"name": kind.update_webhook, "matchConditions": [exemption(account)]}],
    }


def exemption_command(check: str, kind: Kind, account: str) -> str:
    """Returns the command that exempts the operator. `check` is one of `UpdateChecks.in_the_way`.
    The patch may be broken at any of its spaces."""
    name, expression = exemption(account).values()
    expression = expression.replace("'", '\\"')
    conditions = f'matchConditions: [{{name: {name}, expression: "{expression}"}}]'
    if check.startswith(VALIDATING.kind.lower()):
        patch = f"webhooks: [{{name: {kind.update_webhook}, {conditions}}}]"
    else:
        patch = f"spec: {{{conditions}}}"
    return f"kubectl patch {check} -p ' {patch}'"

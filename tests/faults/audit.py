"""What the operator has asked of the API server, by that server's own audit log."""

import json
from typing import NamedTuple

OPERATOR = "system:serviceaccount:podoverlay-system:podoverlay"


class Call(NamedTuple):
    verb: str
    resource: str
    code: int


class Audit:
    def __init__(self, folder):
        self._log, self._policy, self._start = folder / "audit.log", folder / "audit.json", 0

    def server_flags(self):
        rules = [{"level": "Metadata", "users": [OPERATOR], "omitStages": ["RequestReceived"]}]
        policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules}
        self._policy.write_text(json.dumps(policy))
        return [f"--audit-policy-file={self._policy}", f"--audit-log-path={self._log}"]

    def forget(self):
        self._start = self._log.read_bytes().rfind(b"\n") + 1

    def calls(self, resource=None):
        """Since `forget`. A watch is logged as it starts and as it ends, and counts once."""
        lines = self._log.read_bytes()[self._start :].split(b"\n")[:-1]
        calls = {
            event["auditID"]: Call(
                event["verb"], event["objectRef"]["resource"], event["responseStatus"]["code"]
            )
            for event in map(json.loads, lines)
            if "resource" in event.get("objectRef", {})
        }
        return [call for call in calls.values() if resource in (None, call.resource)]

"""What the API server writes into the templates of its own kinds before it calls us. The schema
knows the defaults that mean nothing; these are the others."""

from podoverlay.schema.containers import containers_in
from podoverlay.tree import Json, with_values

# A Default takes these for unset.
FILLED_IN: Json = {
    "dnsPolicy": "ClusterFirst",
    "schedulerName": "default-scheduler",
    "terminationGracePeriodSeconds": 30,
}


def as_the_server_has_it(template: Json) -> Json:
    spec = FILLED_IN | {"restartPolicy": "Always"} | (template.get("spec") or {})
    if account := spec.get("serviceAccountName") or spec.get("serviceAccount"):
        spec |= {"serviceAccountName": account, "serviceAccount": account}
    policies = [
        ((*at, "imagePullPolicy"), _pull_policy(str(container.get("image"))))
        for at, container in containers_in(spec)
        if not container.get("imagePullPolicy")
    ]
    return template | {"spec": with_values(spec, policies)}


def _pull_policy(image: str) -> str:
    name, _, digest = image.partition("@")
    tag = name.rpartition("/")[2].partition(":")[2]
    return "Always" if tag == "latest" or not (tag or digest) else "IfNotPresent"

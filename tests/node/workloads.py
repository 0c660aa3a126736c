"""Workloads that really run, and what they print."""

from tests.node.images import RAY
from tests.support.api import eventually
from tests.support.builders import ray_spec, template, y

TAINT = "dedicated=training"
TOLERATION = y("key: dedicated, value: training, effect: NoSchedule")
# Ray takes a while to start on two cores.
PATIENCE = 300


def running(command=None, **spec):
    pod = template(terminationGracePeriodSeconds=1, **spec)
    pod["spec"]["containers"][0] |= {"image": RAY} | ({"command": command} if command else {})
    return pod


def real_ray(workers=1, **spec):
    """Only workers take tasks, if there are any."""
    groups = {"small": running()} if workers else {}
    cluster = ray_spec(
        running(), groups, rayVersion="2.61.0", authOptions={"mode": "token"}, **spec
    )
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        cpus = "1" if "groupName" in group or not workers else "0"
        group["rayStartParams"] = {"num-cpus": cpus, "object-store-memory": "100000000"}
    return cluster


def reaches(api, obj, check):
    """Waits until its status passes the check, and returns it."""
    return eventually(lambda: check((now := api.get(obj))["status"]) and now, PATIENCE)


def printed(api, reference):
    return api.kubectl("logs", reference).stdout


def inside(api, pod, script):
    return api.kubectl("exec", pod, "--", "bash", "-c", script).stdout.strip()

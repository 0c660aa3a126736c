from podoverlay.kube.namespace_store import NamespaceStore


def namespace(version, **labels):
    return {"metadata": {"name": "ml", "resourceVersion": str(version), "labels": labels}}


def test_a_read_that_the_deletion_overtook_does_not_bring_a_namespace_back():
    store = NamespaceStore()
    store.put(namespace(1, access="allowed"))
    store.delete(namespace(3))
    store.put(namespace(2, access="allowed"))
    assert store.labels == {}
    store.put(namespace(4, team="rl"))
    assert store.labels == {"ml": {"team": "rl"}}

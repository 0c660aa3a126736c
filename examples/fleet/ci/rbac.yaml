# The account with which a pull request looks at the cluster. It can change nothing, and read no Secret.
apiVersion: v1
kind: ServiceAccount
metadata: {name: overlay-preview, namespace: default}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: overlay-preview}
rules:
  - apiGroups: [podoverlay.dev]
    resources: [podtemplateoverlays, clusterpodtemplateoverlays, workloadkinds]
    verbs: [get, list]
  # Add the other kinds that you have turned on.
  - apiGroups: [ray.io]
    resources: [rayclusters, rayjobs, rayservices]
    verbs: [get, list]
  - apiGroups: [batch.volcano.sh]
    resources: [jobs]
    verbs: [get, list]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get]
  # These show what would keep a pod from starting.
  - apiGroups: [""]
    resources: [namespaces, nodes, pods, serviceaccounts, configmaps, persistentvolumeclaims]
    verbs: [get, list]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: overlay-preview}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: overlay-preview}
subjects: [{kind: ServiceAccount, name: overlay-preview, namespace: default}]

# Pods are patched as they are created, in namespaces labelled podoverlay.dev/pods=enabled.
apiVersion: podoverlay.dev/v1alpha1
kind: WorkloadKind
metadata:
  name: pod
spec:
  resource: {group: "", version: v1, kind: Pod, plural: pods}
  shortNames: [po]
  roles:
    - name: pod
      template: .
  mainContainer:
    - main
    - spark-kubernetes-driver
    - spark-kubernetes-executor
    - kserve-container
    - node
    - base
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podoverlay-kind-pod
  labels:
    podoverlay.dev/aggregate-to-operator: "true"
# To find the workload above a pod.
rules:
  - apiGroups: [apps]
    resources: [replicasets, statefulsets]
    verbs: [get]

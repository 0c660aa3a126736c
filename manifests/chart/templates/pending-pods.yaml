{{- if .Values.pendingPods.enabled }}
{{- $metadata := dict "name" "podoverlay-pending-pods" }}
# RBAC can't tell one pod from another, so this policy confines the rights below.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "podoverlay.metadata" $metadata | nindent 2 }}
spec:
  failurePolicy: Fail
  # It is atomic, so a default left to the API server makes a server-side apply conflict.
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [DELETE, UPDATE], scope: "*"}
  matchConditions:
    - name: is-podoverlay
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:podoverlay'
  variables:
    - name: controllers
      expression: >-
        oldObject.metadata.?ownerReferences.orValue([]).filter(o, o.?controller.orValue(false))
        .map(o, o.kind + '.' + o.apiVersion.split('/')[0])
    - name: containers
      expression: >-
        oldObject.status.?initContainerStatuses.orValue([])
        + oldObject.status.?containerStatuses.orValue([])
        + oldObject.status.?ephemeralContainerStatuses.orValue([])
    - name: mark
      expression: "'volcano.sh/controller-out-of-sync'"
    - name: before
      expression: oldObject.metadata.?annotations.orValue({})
    - name: after
      expression: object.metadata.?annotations.orValue({})
    # A pod may start between the mark and Volcano's look at it.
    - name: unmarks
      expression: >-
        request.operation == 'UPDATE' && variables.mark in variables.before
        && !(variables.mark in variables.after)
  validations:
    - reason: Forbidden
      message: podoverlay may touch only a Pending pod in which no container has ever started
      expression: >-
        variables.unmarks || oldObject.status.phase == 'Pending' && variables.containers.all(c,
        c.?restartCount.orValue(0) == 0 && !c.?started.orValue(false)
        && !c.?state.?running.hasValue() && !c.?state.?terminated.hasValue()
        && !c.?lastState.?terminated.hasValue())
    - reason: Forbidden
      message: podoverlay may not touch a gated pod
      expression: size(oldObject.spec.?schedulingGates.orValue([])) == 0
    - reason: Forbidden
      message: podoverlay may delete only a RayCluster's pod, and annotate only a Volcano Job's
      expression: >-
        (request.operation == 'DELETE' ? 'RayCluster.ray.io' : 'Job.batch.volcano.sh')
        in variables.controllers
    - reason: Forbidden
      message: podoverlay may change nothing in a pod but Volcano's one annotation
      expression: >-
        request.operation == 'DELETE' || (object.spec == oldObject.spec
        && object.metadata.?labels == oldObject.metadata.?labels
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
        && variables.before.all(key, key == variables.mark || key in variables.after)
        && variables.after.all(key, key == variables.mark
        || (key in variables.before && variables.before[key] == variables.after[key])))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "podoverlay.metadata" $metadata | nindent 2 }}
spec:
  policyName: podoverlay-pending-pods
  validationActions: [Deny]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "podoverlay.metadata" $metadata | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "podoverlay.metadata" $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podoverlay-pending-pods}
subjects:
  - {kind: ServiceAccount, name: podoverlay, namespace: {{ .Release.Namespace }}}
{{- end }}

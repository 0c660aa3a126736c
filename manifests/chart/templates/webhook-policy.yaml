{{- $metadata := dict "name" "podoverlay-webhooks" }}
# RBAC can't say what a webhook configuration may hold, so this policy confines the operator's.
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
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: [v1]
        resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
        operations: [UPDATE]
        scope: "*"
  matchConditions:
    - name: is-podoverlay
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:podoverlay'
  variables:
    - name: isFilledByUs
      expression: request.name in ['podoverlay-kinds', '00-podoverlay']
    - name: after
      expression: dyn(object).?webhooks.orValue([])
    - name: before
      expression: dyn(oldObject).?webhooks.orValue([])
    - name: ownGroups
      expression: >-
        ['admissionregistration', 'apiextensions', 'apiregistration', 'authentication',
        'authorization', 'certificates', 'coordination', 'discovery', 'events',
        'flowcontrol.apiserver', 'internal.apiserver', 'networking', 'node', 'rbac.authorization',
        'resource', 'scheduling', 'storage', 'storagemigration'].map(g, g + '.k8s.io')
        + ['podoverlay.dev']
  validations:
    - reason: Forbidden
      message: podoverlay may not change the metadata of a webhook configuration
      expression: >-
        ['labels', 'annotations', 'ownerReferences', 'finalizers'].all(key,
        dyn(object.metadata)[?key] == dyn(oldObject.metadata)[?key])
    - reason: Forbidden
      message: podoverlay may change nothing in this configuration but the authorities that it trusts
      expression: >-
        variables.isFilledByUs || (variables.after.map(w, w.name) == variables.before.map(w, w.name)
        && variables.after.all(w, variables.before.all(o, o.name != w.name || (size(w) == size(o)
        && w.all(key, key == 'clientConfig' || w[?key] == o[?key])
        && w.clientConfig.?url == o.clientConfig.?url
        && w.clientConfig.?service == o.clientConfig.?service))))
    - reason: Forbidden
      message: podoverlay's webhooks may call only its own Service
      expression: >-
        !variables.isFilledByUs || variables.after.all(w,
        w.clientConfig.?service.?name.orValue('') == 'podoverlay'
        && w.clientConfig.service['namespace'] == '{{ .Release.Namespace }}')
    - reason: Forbidden
      message: podoverlay's webhooks must leave out kube-system and its own namespace
      expression: >-
        !variables.isFilledByUs || variables.after.all(w,
        w.?namespaceSelector.?matchExpressions.orValue([]).exists(e,
        e.key == 'kubernetes.io/metadata.name' && e.operator == 'NotIn'
        && ['kube-system', '{{ .Release.Namespace }}'].all(name, name in e.values)))
    - reason: Forbidden
      message: >-
        podoverlay's webhooks may be only for creates and updates of namespaced resources, each by
        its name and with no subresource
      expression: >-
        !variables.isFilledByUs || variables.after.all(w, w.?rules.orValue([]).all(r,
        r.scope == 'Namespaced' && r.operations.all(o, o in ['CREATE', 'UPDATE'])
        && [r.apiGroups, r.apiVersions, r.resources].all(names,
        names.all(name, !name.contains('*') && !name.contains('/')))))
    - reason: Forbidden
      message: podoverlay's webhooks may not be for a group of Kubernetes that holds no workloads
      expression: >-
        !variables.isFilledByUs || variables.after.all(w, w.?rules.orValue([]).all(r,
        r.apiGroups.all(g, g.contains('.') ? !(g in variables.ownGroups) : g in ['', 'apps', 'batch'])))
    - reason: Forbidden
      message: >-
        of the core group, podoverlay's webhooks may be only for creates of pods, in namespaces
        labelled podoverlay.dev/pods=enabled
      expression: >-
        !variables.isFilledByUs || variables.after.all(w, w.?rules.orValue([]).all(r,
        !('' in r.apiGroups) || (r.resources == ['pods'] && r.operations == ['CREATE']
        && w.?namespaceSelector.?matchLabels[?'podoverlay.dev/pods'].orValue('') == 'enabled')))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "podoverlay.metadata" $metadata | nindent 2 }}
spec:
  policyName: podoverlay-webhooks
  validationActions: [Deny]

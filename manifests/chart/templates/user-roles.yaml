{{- $prefix := "rbac.authorization.k8s.io/aggregate-to-" }}
{{- $editors := dict (print $prefix "edit") "true" (print $prefix "admin") "true" }}
{{- $viewers := merge (dict (print $prefix "view") "true") $editors }}
{{- /* An upgrade that reuses the values of an older release has no userRoles. */}}
{{- if not (dig "aggregateToEdit" true (.Values.userRoles | default dict)) }}
{{- $_ := unset $editors (print $prefix "edit") }}
{{- end -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "podoverlay.metadata" (dict "name" "podoverlay-view" "labels" $viewers) | nindent 2 }}
rules:
  - apiGroups: [podoverlay.dev]
    resources: [podtemplateoverlays, clusterpodtemplateoverlays]
    verbs: [get, list, watch]
---
# Cluster overlays are for cluster admins alone.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "podoverlay.metadata" (dict "name" "podoverlay-edit" "labels" $editors) | nindent 2 }}
rules:
  - apiGroups: [podoverlay.dev]
    resources: [podtemplateoverlays]
    verbs: [create, update, patch, delete, deletecollection]
---
# What `diagnose` reads beside a namespace's own objects. Nobody has it until you bind it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "podoverlay.metadata" (dict "name" "podoverlay-diagnose") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list]}
  - {apiGroups: [scheduling.volcano.sh], resources: [queues], verbs: [list]}
  - {apiGroups: [podoverlay.dev], resources: [clusterpodtemplateoverlays], verbs: [list]}

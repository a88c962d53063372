{{- $name := include "fabricfit.name" . -}}
{{- $host := include "fabricfit.host" . -}}
{{- $settings := .Values.extender.settings -}}
{{ include "fabricfit.account" (list . $host) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "fabricfit.clusterMetadata" (list . "extender" "extender") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  # This can change an annotation, but never a pod's spec.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods/binding, pods/eviction, events]
    verbs: [create]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  # A pod's affinity may choose namespaces by their labels.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  {{- if dig "room" "defrag" false $settings }}
  # A volume may tie its pod to a node.
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [list, watch]
  {{- end }}
  {{- include "fabricfit.gangRules" . | nindent 2 }}
---
{{ include "fabricfit.grant" (list . $host $host (printf "%s-extender" $name)) }}
{{- if dig "composable" "enabled" false $settings }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "fabricfit.clusterMetadata" (list . "extender" "composable") | nindent 2 }}
rules:
  - apiGroups: [cro.hpsys.ibm.ie.com]
    resources: [composableresources, composabilityrequests]
    verbs: [list, watch]
  {{- if or $settings.composable.grow $settings.composable.give_back }}
  - apiGroups: [cro.hpsys.ibm.ie.com]
    resources: [composableresources]
    verbs: [patch]
  - apiGroups: [cro.hpsys.ibm.ie.com]
    resources: [composabilityrequests]
    verbs: [create, patch, delete]
  {{- end }}
---
{{ include "fabricfit.grant" (list . $host "composable" (printf "%s-composable" $name)) }}
{{- end }}

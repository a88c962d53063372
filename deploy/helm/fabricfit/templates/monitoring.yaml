{{- $values := .Values.monitoring }}
{{- if $values.podMonitor.enabled }}
{{- range $role := list "extender" "plugin" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- $metadata := include "fabricfit.metadata" (list $ $role $role) | fromYaml }}
  {{- set $metadata "labels" (include "fabricfit.labelsWith" (list $ $role $values.podMonitor.labels) | fromYaml) | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "fabricfit.selector" (list $ $role) | nindent 6 }}
  podMetricsEndpoints:
    - interval: {{ $values.podMonitor.interval }}
      port: http
      {{- if eq $role "extender" }}
      # Otherwise the `namespace` of fabricfit_namespace_gpus would be that of the extender's pod.
      honorLabels: true
      {{- end }}
      # The alerts and the dashboard rely on these two labels.
      relabelings:
        - {action: replace, targetLabel: job, replacement: fabricfit-{{ $role }}}
        - {action: replace, targetLabel: node, sourceLabels: [__meta_kubernetes_pod_node_name]}
{{- end }}
{{- end }}
{{- if $values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- $metadata := include "fabricfit.metadata" (list . "monitoring" "alerts") | fromYaml }}
  {{- set $metadata "labels" (include "fabricfit.labelsWith" (list . "monitoring" $values.prometheusRule.labels) | fromYaml) | toYaml | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- $metadata := include "fabricfit.metadata" (list . "monitoring" "dashboard") | fromYaml }}
  {{- set $metadata "labels" (include "fabricfit.labelsWith" (list . "monitoring" $values.dashboard.labels) | fromYaml) | toYaml | nindent 2 }}
data:
  fabricfit.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}

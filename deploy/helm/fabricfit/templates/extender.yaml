{{- $host := include "fabricfit.host" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "fabricfit.metadata" (list . "extender" $host) | nindent 2 }}
data:
  {{- include "fabricfit.extenderFiles" . | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "fabricfit.metadata" (list . "extender" "extender") | nindent 2 }}
spec:
  {{- with .Values.extender.clusterIP }}
  clusterIP: {{ . | quote }}
  {{- end }}
  selector:
    {{- include "fabricfit.selector" (list . "extender") | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.extender.port }}}
    {{- if not .Values.scheduler.enabled }}
    - {name: verbs, port: 8888}
    {{- end }}
{{- if not .Values.scheduler.enabled }}
---
# With no lease to follow there must never be two, and a Deployment does not promise that.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "fabricfit.metadata" (list . "extender" "extender") | nindent 2 }}
spec:
  replicas: 1
  serviceName: {{ include "fabricfit.name" . }}-extender
  # In order, a pod that never became ready would hold up the update that corrects it.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "fabricfit.selector" (list . "extender") | nindent 6 }}
  template:
    {{- include "fabricfit.extenderPod" . | nindent 4 }}
      containers:
        - {{ include "fabricfit.extenderContainer" . | indent 10 | trim }}
{{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "fabricfit.metadata" (list . "extender" "extender") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "fabricfit.selector" (list . "extender") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    # This port authenticates its callers itself.
    - ports:
        - port: {{ ternary 10259 8888 .Values.scheduler.enabled }}
    {{- with .Values.networkPolicy.readers }}
    - ports:
        - port: {{ $.Values.extender.port }}
      from:
        {{- toYaml . | nindent 8 }}
    {{- end }}
{{- end }}

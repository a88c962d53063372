{{/* Short enough to leave room for the longest suffix within a name's 63 characters. */}}
{{- define "fabricfit.name" -}}
{{- $name := ternary .Release.Name (printf "%s-fabricfit" .Release.Name) (contains "fabricfit" .Release.Name) -}}
{{- $name | trunc 30 | trimSuffix "-" -}}
{{- end }}

{{/* This and the next two take (list ROOT COMPONENT). */}}
{{- define "fabricfit.selector" -}}
app.kubernetes.io/name: fabricfit
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . | quote }}
{{- end }}

{{- define "fabricfit.labels" -}}
{{- $root := first . -}}
{{- $own := include "fabricfit.selector" . | fromYaml -}}
{{- $_ := set $own "app.kubernetes.io/version" $root.Chart.AppVersion -}}
{{- $_ = set $own "app.kubernetes.io/managed-by" $root.Release.Service -}}
{{- merge $own ($root.Values.commonLabels | default dict) | toYaml -}}
{{- end }}

{{/* A pod's or a monitor's own labels win over commonLabels. Takes (list ROOT COMPONENT LABELS). */}}
{{- define "fabricfit.labelsWith" -}}
{{- $ours := include "fabricfit.labels" (initial .) | fromYaml -}}
{{- $fixed := pick $ours "app.kubernetes.io/name" "app.kubernetes.io/instance" "app.kubernetes.io/component" "app.kubernetes.io/version" "app.kubernetes.io/managed-by" -}}
{{- merge $fixed (last .) $ours | toYaml -}}
{{- end }}

{{- define "fabricfit.user" -}}
system:serviceaccount:{{ (first .).Release.Namespace }}:{{ include "fabricfit.name" (first .) }}-{{ last . }}
{{- end }}

{{/* These two take (list ROOT COMPONENT SUFFIX). */}}
{{- define "fabricfit.clusterMetadata" -}}
name: {{ include "fabricfit.name" (first .) }}-{{ last . }}
labels:
  {{- include "fabricfit.labels" (initial .) | nindent 2 }}
{{- end }}

{{- define "fabricfit.metadata" -}}
namespace: {{ (first .).Release.Namespace | quote }}
{{ include "fabricfit.clusterMetadata" . }}
{{- end }}

{{/* The name of the workload that holds the extender, and of its account. */}}
{{- define "fabricfit.host" -}}
{{ ternary "scheduler" "extender" .Values.scheduler.enabled }}
{{- end }}

{{- define "fabricfit.schedulerNames" -}}
{{ prepend (keys .Values.scheduler.profiles | sortAlpha) .Values.schedulerName | uniq | toJson }}
{{- end }}

{{/* "true", or nothing. */}}
{{- define "fabricfit.isOpenShift" -}}
{{ if or (eq (toString .Values.platform) "openshift") (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}true{{ end }}
{{- end }}

{{/* Takes (list ROOT ACCOUNT). */}}
{{- define "fabricfit.podBasics" -}}
serviceAccountName: {{ include "fabricfit.name" (first .) }}-{{ last . }}
# Links to Services would add FABRICFIT_* variables, which are read as settings.
enableServiceLinks: false
{{- with (first .).Values.imagePullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "fabricfit.restrictedPod" -}}
securityContext:
  runAsNonRoot: true
  {{- /* OpenShift picks these from the namespace's range, and refuses any others. */}}
  {{- if not (include "fabricfit.isOpenShift" .) }}
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  {{- end }}
  seccompProfile:
    type: RuntimeDefault
{{- end }}

{{- define "fabricfit.restrictedContainer" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/* Takes (list PORT PATH PERIOD FAILURES). */}}
{{- define "fabricfit.probe" -}}
httpGet:
  port: {{ index . 0 }}
  path: {{ index . 1 }}
periodSeconds: {{ index . 2 }}
timeoutSeconds: 5
failureThreshold: {{ index . 3 }}
{{- end }}

{{/* Takes (list ROOT COMPONENT). */}}
{{- define "fabricfit.account" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "fabricfit.metadata" (append . (last .)) | nindent 2 }}
{{- end }}

{{/* Gives an account a ClusterRole. Takes (list ROOT ACCOUNT SUFFIX ROLE). */}}
{{- define "fabricfit.grant" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "fabricfit.clusterMetadata" (initial .) | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ last . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "fabricfit.name" (first .) }}-{{ index . 1 }}
    namespace: {{ (first .).Release.Namespace | quote }}
{{- end }}

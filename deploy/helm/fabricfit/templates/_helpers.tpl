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
{{ include "fabricfit.selector" . }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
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

{{/* Takes (list IMAGE_VALUES DEFAULT_TAG). */}}
{{- define "fabricfit.imageOf" -}}
{{- $image := first . -}}
{{- if $image.digest -}}
image: {{ printf "%s@%s" $image.repository $image.digest | quote }}
{{- else -}}
image: {{ printf "%s:%s" $image.repository ($image.tag | default (last .)) | quote }}
{{- end }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- end }}

{{- define "fabricfit.image" -}}
{{ include "fabricfit.imageOf" (list .Values.image .Chart.AppVersion) }}
{{- end }}

{{/* Upstream has no image for v1.31.4-eks-2d5f260 or v1.31.4+k3s1. */}}
{{- define "fabricfit.upstreamVersion" -}}
v{{ regexFind "[0-9]+\\.[0-9]+\\.[0-9]+" .Capabilities.KubeVersion.Version }}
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
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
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

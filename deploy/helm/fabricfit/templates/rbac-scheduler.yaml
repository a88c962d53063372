{{- if .Values.scheduler.enabled }}
{{- $name := include "fabricfit.name" . -}}
# The cluster's own roles for a scheduler, because what one reads changes with every release.
{{ include "fabricfit.grant" (list . "scheduler" "kube-scheduler" "system:kube-scheduler") }}
---
{{ include "fabricfit.grant" (list . "scheduler" "volume-scheduler" "system:volume-scheduler") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "fabricfit.metadata" (list . "scheduler" "lease") | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ (include "fabricfit.schedulerConfig" . | fromYaml).leaderElection.resourceName | quote }}]
    verbs: [get, update]
  # A right to create cannot be limited to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "fabricfit.metadata" (list . "scheduler" "lease") | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}-lease
subjects:
  - kind: ServiceAccount
    name: {{ $name }}-scheduler
    namespace: {{ .Release.Namespace | quote }}
{{- end }}

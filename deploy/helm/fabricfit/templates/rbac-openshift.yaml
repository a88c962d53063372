{{- if include "fabricfit.isOpenShift" . }}
{{- $name := include "fabricfit.name" . -}}
# The pods on GPU nodes mount the host's folders, which restricted-v2 forbids.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "fabricfit.metadata" (list . "plugin" "scc") | nindent 2 }}
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [privileged]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "fabricfit.metadata" (list . "plugin" "scc") | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}-scc
subjects:
  {{- range list "plugin" "doctor" }}
  - kind: ServiceAccount
    name: {{ $name }}-{{ . }}
    namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
{{- end }}

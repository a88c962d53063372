{{ include "fabricfit.account" (list . "plugin") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "fabricfit.clusterMetadata" (list . "plugin" "plugin") | nindent 2 }}
rules:
  # RBAC cannot say "its own node". The admission policy does.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
{{ include "fabricfit.grant" (list . "plugin" "plugin" (printf "%s-plugin" (include "fabricfit.name" .))) }}

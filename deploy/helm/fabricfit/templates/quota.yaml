{{- if and (or (contains "-gke" .Capabilities.KubeVersion.Version) (eq (toString .Values.platform) "gke")) (ne .Release.Namespace "kube-system") }}
# GKE admits pods of these classes only to a namespace that has a quota for them.
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "fabricfit.metadata" (list . "quota" "critical-pods") | nindent 2 }}
spec:
  hard:
    pods: 100k
  scopeSelector:
    matchExpressions:
      - scopeName: PriorityClass
        operator: In
        values: [system-cluster-critical, system-node-critical]
{{- end }}

{{- $values := .Values.defrag }}
{{- if $values.enabled }}
{{ include "fabricfit.account" (list . "defrag") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "fabricfit.clusterMetadata" (list . "defrag" "defrag") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, patch]
  # A volume may tie its pod to a node, and a pod's affinity may choose namespaces by their labels.
  - apiGroups: [""]
    resources: [pods, persistentvolumes, namespaces]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/eviction, events]
    verbs: [create]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  {{- include "fabricfit.gangRules" . | nindent 2 }}
---
{{ include "fabricfit.grant" (list . "defrag" "defrag" (printf "%s-defrag" (include "fabricfit.name" .))) }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "fabricfit.metadata" (list . "defrag" "defrag") | nindent 2 }}
spec:
  schedule: {{ $values.schedule | quote }}
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 300
  jobTemplate:
    spec:
      # The next run plans afresh.
      backoffLimit: 0
      activeDeadlineSeconds: 900
      template:
        metadata:
          labels:
            {{- include "fabricfit.labels" (list . "defrag") | nindent 12 }}
        spec:
          {{- include "fabricfit.podBasics" (list . "defrag") | nindent 10 }}
          {{- include "fabricfit.restrictedPod" . | nindent 10 }}
          {{- pick .Values.extender "nodeSelector" "tolerations" | toYaml | nindent 10 }}
          restartPolicy: Never
          containers:
            - name: defrag
              {{- include "fabricfit.image" . | nindent 14 }}
              command: [fabricfit, defrag]
              args:
                - --apply
                - {{ printf "--node-selector=%s" .Values.managedNodes | quote }}
                - --scheduler-names={{ include "fabricfit.schedulerNames" . | fromJsonArray | join "," }}
                {{- with .Values.extender.settings.domain_label }}
                - {{ printf "--domain-label=%s" . | quote }}
                {{- end }}
                {{- with dig "gangs" "infer" nil .Values.extender.settings }}
                - {{ printf "--infer-gangs=%s" (join "," .) | quote }}
                {{- end }}
                {{- with $values.extraArgs }}
                {{- toYaml . | nindent 16 }}
                {{- end }}
              resources:
                {{- toYaml $values.resources | nindent 16 }}
              {{- include "fabricfit.restrictedContainer" . | nindent 14 }}
{{- end }}

{{- $values := .Values.doctor }}
{{- if $values.nodes }}
{{- if not (hasKey .Values.plugins $values.plugin) }}
{{- fail (printf "doctor.plugin is %q; choose one of %s" $values.plugin (keys .Values.plugins | sortAlpha | join ", ")) }}
{{- end }}
{{- $name := include "fabricfit.name" . }}
{{- $plugin := include "fabricfit.plugin" (list . $values.plugin) | fromJson }}
{{- /* With a wrong kubeletRootDir its pod must still start, to name the right one. */}}
{{- range $plugin.mounts }}
{{- if eq .name "pod-resources" }}
{{- $_ := set . "create" true }}
{{- end }}
{{- end }}
{{- $composable := dig "nvml" "composable" false $plugin.settings }}
{{ include "fabricfit.account" (list . "doctor") }}
automountServiceAccountToken: {{ $composable }}
{{- if $composable }}
{{- $metadata := set (include "fabricfit.metadata" (list . "doctor" "doctor") | fromYaml) "namespace" $values.gpuOperatorNamespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: [nvidia-device-plugin-daemonset, nvidia-dcgm]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}-doctor
subjects:
  - kind: ServiceAccount
    name: {{ $name }}-doctor
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
{{- range $node := uniq $values.nodes }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- /* A Job cannot be changed, so every revision gets new ones. A node's name may be too long. */}}
  {{- $suffix := printf "doctor-%d-%s" $.Release.Revision (sha256sum $node | trunc 8) }}
  {{- include "fabricfit.metadata" (list $ "doctor" $suffix) | nindent 2 }}
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 600
  template:
    metadata:
      labels:
        {{- include "fabricfit.labels" (list $ "doctor") | nindent 8 }}
    spec:
      {{- include "fabricfit.podBasics" (list $ "doctor") | nindent 6 }}
      {{- include "fabricfit.nodePod" (list $ $plugin) | nindent 6 }}
      nodeName: {{ $node | quote }}
      restartPolicy: Never
      containers:
        - name: doctor
          command: [fabricfit, doctor]
          args:
            - --config=/etc/fabricfit/config/settings.yaml
            {{- if $composable }}
            - --composable
            - --gpu-operator-namespace={{ $values.gpuOperatorNamespace }}
            {{- end }}
          {{- include "fabricfit.nodeContainer" (list $ $plugin) | nindent 10 }}
{{- end }}
{{- end }}

{{- define "fabricfit.schedulerConfig" -}}
{{- $values := .Values.scheduler -}}
{{- $config := mustMergeOverwrite (.Files.Get "files/scheduler-config.yaml" | fromYaml) (deepCopy $values.config) -}}
{{- $_ := set $config.leaderElection "resourceNamespace" .Release.Namespace -}}

{{- $profiles := list -}}
{{- range $name := include "fabricfit.schedulerNames" . | fromJsonArray -}}
  {{- if eq $name "default-scheduler" -}}
    {{- fail "two schedulers named default-scheduler would compete for every pod; choose another name, or set scheduler.enabled=false to extend the cluster's own" -}}
  {{- end -}}
  {{- $changes := get $values.profiles $name | default dict | deepCopy -}}
  {{- $profiles = append $profiles (mustMergeOverwrite (first $config.profiles | deepCopy) $changes (dict "schedulerName" $name)) -}}
{{- end -}}
{{- $_ = set $config "profiles" $profiles -}}

{{- $resources := list -}}
{{- range .Values.managedResources -}}
  {{- $resources = append $resources (dict "name" . "ignoredByScheduler" false) -}}
{{- end -}}
{{- $_ = set (first $config.extenders) "managedResources" $resources -}}
{{- toYaml $config -}}
{{- end }}

{{- define "fabricfit.extenderSettings" -}}
{{- $own := dict "resources" .Values.managedResources "node_selector" .Values.managedNodes -}}
{{- $_ := set $own "scheduler_names" (include "fabricfit.schedulerNames" . | fromJsonArray) -}}
{{- if .Values.scheduler.enabled -}}
  {{- $election := (include "fabricfit.schedulerConfig" . | fromYaml).leaderElection -}}
  {{- $_ = set $own "lease" (dict "enabled" true "namespace" $election.resourceNamespace "name" $election.resourceName) -}}
{{- else -}}
  {{- $_ = set $own "tls" (dict "cert_file" "/etc/fabricfit/tls/tls.crt" "key_file" "/etc/fabricfit/tls/tls.key" "client_ca_file" "/etc/fabricfit/tls/ca.crt") -}}
{{- end -}}
{{- if .Values.extender.nvlinkTokenSecret -}}
  {{- $_ = set $own "nvlink" (dict "token_file" "/etc/fabricfit/nvlink/token") -}}
{{- end -}}
{{- mustMergeOverwrite (deepCopy .Values.extender.settings) $own | toYaml -}}
{{- end }}

{{- define "fabricfit.extenderFiles" -}}
settings.yaml: |
  {{- include "fabricfit.extenderSettings" . | nindent 2 }}
{{- if .Values.scheduler.enabled }}
scheduler-config.yaml: |
  {{- include "fabricfit.schedulerConfig" . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "fabricfit.extenderContainer" -}}
{{- $values := .Values.extender -}}
{{- $alone := not .Values.scheduler.enabled -}}
name: extender
{{ include "fabricfit.image" . }}
command: [fabricfit, serve]
args:
  - --config=/etc/fabricfit/config/settings.yaml
  - --listen={{ ternary .Values.listenHost "127.0.0.1" $alone }}:8888
  - --read-only-listen={{ .Values.listenHost }}:{{ $values.port }}
{{- with $values.extraEnv }}
env:
  {{- toYaml . | nindent 2 }}
{{- end }}
ports:
  - {name: http, containerPort: {{ $values.port }}}
  {{- if $alone }}
  - {name: verbs, containerPort: 8888}
  {{- end }}
# Listing a large cluster can take minutes.
startupProbe:
  {{- include "fabricfit.probe" (list $values.port "/readyz" 2 300) | nindent 2 }}
readinessProbe:
  {{- include "fabricfit.probe" (list $values.port "/readyz" 5 3) | nindent 2 }}
livenessProbe:
  {{- include "fabricfit.probe" (list $values.port "/healthz" 10 3) | nindent 2 }}
resources:
  {{- toYaml $values.resources | nindent 2 }}
{{ include "fabricfit.restrictedContainer" . }}
volumeMounts:
  - {name: config, mountPath: /etc/fabricfit/config, readOnly: true}
  {{- if $alone }}
  - {name: tls, mountPath: /etc/fabricfit/tls, readOnly: true}
  {{- end }}
  {{- if $values.nvlinkTokenSecret }}
  - {name: nvlink, mountPath: /etc/fabricfit/nvlink, readOnly: true}
  {{- end }}
  {{- with $values.extraVolumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* A pod template, less its containers. */}}
{{- define "fabricfit.extenderPod" -}}
{{- $values := .Values.extender -}}
{{- $host := include "fabricfit.host" . -}}
metadata:
  labels:
    {{- include "fabricfit.labelsWith" (list . "extender" $values.podLabels) | nindent 4 }}
  annotations:
    checksum/config: {{ include "fabricfit.extenderFiles" . | sha256sum | quote }}
    kubectl.kubernetes.io/default-container: extender
    {{- with $values.podAnnotations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- include "fabricfit.podBasics" (list . $host) | nindent 2 }}
  {{- include "fabricfit.restrictedPod" . | nindent 2 }}
  {{- pick $values "priorityClassName" "nodeSelector" "tolerations" | toYaml | nindent 2 }}
  {{- if $values.affinity }}
  affinity:
    {{- toYaml $values.affinity | nindent 4 }}
  {{- else if .Values.scheduler.enabled }}
  affinity:
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        {{- range $key, $weight := dict "kubernetes.io/hostname" 100 "topology.kubernetes.io/zone" 50 }}
        - weight: {{ $weight }}
          podAffinityTerm:
            topologyKey: {{ $key }}
            labelSelector:
              matchLabels:
                {{- include "fabricfit.selector" (list $ "extender") | nindent 16 }}
        {{- end }}
  {{- end }}
  volumes:
    - name: config
      configMap:
        name: {{ include "fabricfit.name" . }}-{{ $host }}
    {{- if not .Values.scheduler.enabled }}
    - name: tls
      secret:
        secretName: {{ required "with scheduler.enabled=false the extender is called over the network, which takes mutual TLS; set extender.tlsSecret to a Secret with tls.crt, tls.key and ca.crt" $values.tlsSecret | quote }}
        defaultMode: 288 # 0440
    {{- end }}
    {{- with $values.nvlinkTokenSecret }}
    - name: nvlink
      secret:
        secretName: {{ . | quote }}
        defaultMode: 288 # 0440
    {{- end }}
    {{- with $values.extraVolumes }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}

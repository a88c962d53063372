{{- range $name, $_ := .Values.plugins }}
{{- $enabled := (include "fabricfit.pool" (list $ $name) | fromJson).enabled }}
{{- if or $enabled (and $.Values.doctor.nodes (eq $name $.Values.doctor.plugin)) }}
{{- $plugin := include "fabricfit.plugin" (list $ $name) | fromJson }}
{{- $suffix := printf "plugin-%s" $name }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "fabricfit.metadata" (list $ "plugin" $suffix) | nindent 2 }}
data:
  {{- toYaml $plugin.files | nindent 2 }}
{{- with $plugin.moduleMaps }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "fabricfit.metadata" (list $ "plugin" (printf "%s-maps" $suffix)) | nindent 2 }}
data:
  {{- range $product, $map := . }}
  {{- $file := regexReplaceAll "[^A-Za-z0-9]+" $product "-" }}
  {{- if kindIs "string" $map }}
  {{ $file }}.txt: {{ toJson $map }}
  {{- else }}
  {{ $file }}.json: {{ toJson $map | quote }}
  {{- end }}
  {{- end }}
{{- end }}
{{- if $enabled }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "fabricfit.metadata" (list $ "plugin" $suffix) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "fabricfit.selector" (list $ "plugin") | nindent 6 }}
      fabricfit.io/plugin: {{ $name | quote }}
  updateStrategy:
    rollingUpdate:
      # When two plugins overlap, the old one's exit cuts the new one off from the kubelet.
      maxSurge: 0
      maxUnavailable: {{ $plugin.maxUnavailable }}
  minReadySeconds: 10
  template:
    metadata:
      labels:
        {{- include "fabricfit.labelsWith" (list $ "plugin" (merge (dict "fabricfit.io/plugin" $name) $plugin.podLabels)) | nindent 8 }}
      annotations:
        # The topology and the module maps are read as they change, and need no restart.
        checksum/config: {{ get $plugin.files "settings.yaml" | sha256sum | quote }}
        {{- with $plugin.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "fabricfit.podBasics" (list $ "plugin") | nindent 6 }}
      {{- include "fabricfit.nodePod" (list $ $plugin) | nindent 6 }}
      priorityClassName: {{ $plugin.priorityClassName | quote }}
      nodeSelector:
        {{- merge ($plugin.nodeSelector | default (dict "fabricfit.io/plugin" $name)) ($plugin.preset.nodeSelector | default dict) | toYaml | nindent 8 }}
      {{- with $plugin.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: plugin
          command: [fabricfit, plugin]
          args:
            - --config=/etc/fabricfit/config/settings.yaml
            - --listen={{ $.Values.listenHost }}:{{ $plugin.port }}
          ports:
            - {name: http, containerPort: {{ $plugin.port }}}
          startupProbe:
            {{- include "fabricfit.probe" (list $plugin.port "/healthz" 2 150) | nindent 12 }}
          readinessProbe:
            {{- include "fabricfit.probe" (list $plugin.port "/readyz" 5 3) | nindent 12 }}
          livenessProbe:
            {{- include "fabricfit.probe" (list $plugin.port "/healthz" 10 6) | nindent 12 }}
          {{- include "fabricfit.nodeContainer" (list $ $plugin) | nindent 10 }}
{{- end }}
{{- end }}
{{- end }}

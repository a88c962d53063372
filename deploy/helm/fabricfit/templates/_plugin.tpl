{{/* What the plugin's pod and the doctor's have in common. These take (list ROOT PLUGIN). */}}
{{- define "fabricfit.nodePod" -}}
{{- $plugin := last . -}}
{{- $name := printf "%s-plugin-%s" (include "fabricfit.name" (first .)) $plugin.name -}}
{{- if $plugin.hostNetwork }}
hostNetwork: true
dnsPolicy: ClusterFirstWithHostNet
{{- end }}
{{- with $plugin.runtimeClassName }}
runtimeClassName: {{ quote . }}
{{- end }}
{{- if ne $plugin.backend "file" }}
# To see which processes still have a device open.
hostPID: true
{{- end }}
# The kubelet's sockets belong to root.
securityContext:
  runAsUser: 0
  runAsGroup: 0
  seccompProfile:
    type: RuntimeDefault
  {{- /* SELinux keeps an unprivileged container from those sockets, unless it has this type. */}}
  {{- $confined := and (eq $plugin.backend "file") (include "fabricfit.isOpenShift" (first .)) }}
  {{- with $plugin.seLinuxOptions | default (and $confined (dict "type" "spc_t")) }}
  seLinuxOptions:
    {{- toYaml . | nindent 4 }}
  {{- end }}
tolerations:
  {{- toYaml $plugin.tolerations | nindent 2 }}
volumes:
  - name: tmp
    emptyDir: {}
  - name: config
    configMap:
      name: {{ $name }}
  {{- if $plugin.moduleMaps }}
  - name: module-maps
    configMap:
      name: {{ $name }}-maps
  {{- end }}
  {{- range $plugin.mounts }}
  - name: {{ .name }}
    hostPath:
      path: {{ .from | quote }}
      type: {{ if .create }}DirectoryOrCreate{{ else }}Directory{{ end }}
  {{- end }}
  {{- with $plugin.extraVolumes }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- define "fabricfit.nodeContainer" -}}
{{- $plugin := last . -}}
{{ include "fabricfit.image" (first .) }}
env:
  - name: NODE_NAME
    valueFrom:
      fieldRef:
        fieldPath: spec.nodeName
  {{- if eq $plugin.backend "ascend" }}
  - name: LD_LIBRARY_PATH
    value: /usr/local/Ascend/driver/lib64:/usr/local/Ascend/driver/lib64/common:/usr/local/Ascend/driver/lib64/driver
  {{- end }}
  {{- with $plugin.extraEnv }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
resources:
  {{- toYaml $plugin.resources | nindent 2 }}
{{- if eq $plugin.backend "file" }}
{{ include "fabricfit.restrictedContainer" . }}
{{- else }}
securityContext:
  privileged: true
  # npu-smi writes logs of its own.
  readOnlyRootFilesystem: {{ ne $plugin.backend "ascend" }}
terminationMessagePolicy: FallbackToLogsOnError
# Its usual place is in /dev, which here is the host's.
terminationMessagePath: /tmp/termination-log
{{- end }}
volumeMounts:
  - {name: tmp, mountPath: /tmp}
  - {name: config, mountPath: /etc/fabricfit/config, readOnly: true}
  {{- if $plugin.moduleMaps }}
  - {name: module-maps, mountPath: /etc/fabricfit/module-maps, readOnly: true}
  {{- end }}
  {{- range $plugin.mounts }}
  - {name: {{ .name }}, mountPath: {{ quote .to }}{{ if .readOnly }}, readOnly: true{{ end }}{{ if .follow }}, mountPropagation: HostToContainer{{ end }}}
  {{- end }}
  {{- with $plugin.extraVolumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

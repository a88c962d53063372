{{/*
One entry of .Values.plugins with its defaults filled in, as JSON. Takes (list ROOT NAME).
It gains `files`, which is its ConfigMap, and `mounts`, which lists the host's folders that it needs.
*/}}
{{- define "fabricfit.plugin" -}}
{{- $root := first . -}}
{{- $name := last . -}}
{{- $plugin := mustMergeOverwrite (deepCopy $root.Values.pluginDefaults) (get $root.Values.plugins $name | deepCopy) -}}
{{- $host := $plugin.hostPaths -}}
{{- $files := dict -}}
{{- $own := dict "backend" $plugin.backend "kubelet_dir" "/var/lib/kubelet" "state_dir" "/var/lib/fabricfit" -}}
{{- $mounts := list
      (dict "name" "device-plugins" "from" (printf "%s/device-plugins" $host.kubelet) "to" "/var/lib/kubelet/device-plugins")
      (dict "name" "pod-resources" "from" (printf "%s/pod-resources" $host.kubelet) "to" "/var/lib/kubelet/pod-resources" "readOnly" true)
      (dict "name" "state" "from" $host.state "to" "/var/lib/fabricfit" "create" true) -}}
{{- /* Off the library path, so that nothing else of the host's is loaded. */ -}}
{{- $libraries := dict "name" "libraries" "from" $host.nvidiaLibraries "to" "/host/lib" "readOnly" true -}}
{{- $nvidia := dict "nvml_library" "/host/lib/libnvidia-ml.so.1" -}}

{{- if eq $plugin.backend "file" -}}
  {{- if not $plugin.topology -}}
    {{- fail (printf "plugins.%s has the file backend, so it needs a topology record in plugins.%s.topology" $name $name) -}}
  {{- end -}}
  {{- $_ := set $own "topology" "/etc/fabricfit/config/topology.json" -}}
  {{- $_ = set $files "topology.json" (toPrettyJson $plugin.topology) -}}
{{- else -}}
  {{- $mounts = append $mounts (dict "name" "dev" "from" "/dev" "to" "/dev") -}}
{{- end -}}

{{- if eq $plugin.backend "nvml" -}}
  {{- $_ := set $own "nvml" $nvidia -}}
  {{- $mounts = append $mounts $libraries -}}
{{- else if eq $plugin.backend "ascend" -}}
  {{- $mounts = append $mounts (dict "name" "driver" "from" $host.ascendDriver "to" "/usr/local/Ascend/driver" "readOnly" true) -}}
  {{- /* Often the only place of npu-smi. */ -}}
  {{- $mounts = append $mounts (dict "name" "tools" "from" "/usr/local/sbin" "to" "/usr/local/sbin" "readOnly" true "create" true) -}}
{{- else if eq $plugin.backend "fabric-manager" -}}
  {{- $_ := set $own "fabric_manager" (set $nvidia "library" "/host/lib/libnvfm.so.1") -}}
  {{- $mounts = append $mounts $libraries -}}
  {{- if $plugin.moduleMaps -}}
    {{- $_ = set $nvidia "module_map" "/etc/fabricfit/module-maps" -}}
  {{- end -}}
  {{- if eq (dig "fabric_manager" "runtime" "kata" $plugin.settings) "kata" -}}
    {{- $_ = set $nvidia "cdi_dir" "/var/run/cdi" -}}
    {{- $mounts = append $mounts (dict "name" "cdi" "from" $host.cdi "to" "/var/run/cdi" "create" true) -}}
  {{- end -}}
  {{- $address := dig "fabric_manager" "address" "127.0.0.1" $plugin.settings -}}
  {{- if hasPrefix "/" $address -}}
    {{- /* The folder, because Fabric Manager makes a new socket whenever it starts. */ -}}
    {{- $mounts = append $mounts (dict "name" "fabric-manager" "from" (dir $address) "to" (dir $address) "create" true) -}}
  {{- else if and (regexMatch "^(127\\.|localhost)" $address) (not $plugin.hostNetwork) -}}
    {{- fail (printf "plugins.%s cannot reach Fabric Manager on the host's %s; set hostNetwork: true there, or give settings.fabric_manager.address its Unix socket" $name $address) -}}
  {{- end -}}
{{- end -}}

{{- $_ := set $files "settings.yaml" (mustMergeOverwrite $own $plugin.settings | toYaml) -}}
{{- merge (dict "name" $name "files" $files "mounts" $mounts) $plugin | toJson -}}
{{- end }}

{{/* What the plugin's pod and the doctor's have in common. These take (list ROOT PLUGIN). */}}
{{- define "fabricfit.nodePod" -}}
{{- $plugin := last . -}}
{{- $name := printf "%s-plugin-%s" (include "fabricfit.name" (first .)) $plugin.name -}}
{{- if $plugin.hostNetwork }}
hostNetwork: true
dnsPolicy: ClusterFirstWithHostNet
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
  - {name: {{ .name }}, mountPath: {{ quote .to }}{{ if .readOnly }}, readOnly: true{{ end }}}
  {{- end }}
  {{- with $plugin.extraVolumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* An entry of .Values.plugins with its defaults filled in, as JSON. Takes (list ROOT NAME). */}}
{{- define "fabricfit.pool" -}}
{{- $root := first . -}}
{{- $pool := mustMergeOverwrite (deepCopy $root.Values.pluginDefaults) (get $root.Values.plugins (last .) | deepCopy) -}}
{{- $platform := $pool.platform | default $root.Values.platform | default "host" -}}
{{- if eq (toString $pool.enabled) "auto" -}}
  {{- $_ := set $pool "enabled" (ne $platform "host") -}}
{{- end -}}

{{- /* What uses NVIDIA's GPUs. A virtual machine's are on vfio, whatever the platform. */ -}}
{{- $runtime := "" -}}
{{- if eq $pool.backend "nvml" -}}
  {{- $runtime = "container" -}}
{{- else if eq $pool.backend "fabric-manager" -}}
  {{- $runtime = dig "fabric_manager" "runtime" (ternary "kata" "container" (eq $platform "host")) $pool.settings -}}
{{- end -}}
{{- $preset := get ($root.Files.Get "files/platforms.yaml" | fromYaml) (ternary $platform "host" (eq $runtime "container")) -}}

{{- $_ := set $pool "name" (last .) -}}
{{- $_ = set $pool "runtime" $runtime -}}
{{- $_ = set $pool "preset" $preset -}}
{{- toJson $pool -}}
{{- end }}

{{/*
A pool as its pods need it, as JSON. Takes (list ROOT NAME).
It gains `files`, which is its ConfigMap, and `mounts`, which lists the host's folders that it needs.
*/}}
{{- define "fabricfit.plugin" -}}
{{- $plugin := include "fabricfit.pool" . | fromJson -}}
{{- $name := $plugin.name -}}
{{- $host := $plugin.hostPaths -}}
{{- $files := dict -}}
{{- $own := dict "backend" $plugin.backend "kubelet_dir" "/var/lib/kubelet" "state_dir" "/var/lib/fabricfit" -}}
{{- $mounts := list
      (dict "name" "device-plugins" "from" (printf "%s/device-plugins" $host.kubelet) "to" "/var/lib/kubelet/device-plugins")
      (dict "name" "pod-resources" "from" (printf "%s/pod-resources" ($host.kubeletRootDir | default $host.kubelet)) "to" "/var/lib/kubelet/pod-resources" "readOnly" true)
      (dict "name" "state" "from" $host.state "to" "/var/lib/fabricfit" "create" true) -}}

{{- if eq $plugin.backend "file" -}}
  {{- if not $plugin.topology -}}
    {{- fail (printf "plugins.%s has the file backend, so it needs a topology record in plugins.%s.topology" $name $name) -}}
  {{- end -}}
  {{- $_ := set $own "topology" "/etc/fabricfit/config/topology.json" -}}
  {{- $_ = set $files "topology.json" (toPrettyJson $plugin.topology) -}}
{{- else -}}
  {{- $mounts = append $mounts (dict "name" "dev" "from" "/dev" "to" "/dev") -}}
{{- end -}}

{{- if eq $plugin.backend "ascend" -}}
  {{- $mounts = append $mounts (dict "name" "driver" "from" $host.ascendDriver "to" "/usr/local/Ascend/driver" "readOnly" true) -}}
  {{- /* Often the only place of npu-smi. The pool may put its own there. */ -}}
  {{- if not (toJson $plugin.extraVolumeMounts | contains "\"/usr/local/sbin") -}}
    {{- $mounts = append $mounts (dict "name" "host-sbin" "from" "/usr/local/sbin" "to" "/usr/local/sbin" "readOnly" true "create" true) -}}
  {{- end -}}
{{- else if $plugin.runtime -}}
  {{- $nvidia := include "fabricfit.nvidia" $plugin | fromJson -}}
  {{- $_ := set $plugin.settings (replace "-" "_" $plugin.backend) $nvidia.settings -}}
  {{- $_ = set $plugin "hostNetwork" $nvidia.hostNetwork -}}
  {{- $mounts = concat $mounts $nvidia.mounts -}}
{{- end -}}

{{- $_ := set $files "settings.yaml" (mustMergeOverwrite $own $plugin.settings | toYaml) -}}
{{- merge (dict "files" $files "mounts" $mounts) $plugin | toJson -}}
{{- end }}

{{/* For a pool with an NVIDIA backend: the backend's section of `settings`, `mounts` and `hostNetwork`. */}}
{{- define "fabricfit.nvidia" -}}
{{- $given := get .settings (replace "-" "_" .backend) | default dict -}}
{{- $own := merge (dict "host_root" "/host/root") (.preset.settings | default dict) -}}
{{- $hostNetwork := .hostNetwork -}}
{{- /* The whole tree, since a driver's folder may be mounted anew while the plugin runs. */ -}}
{{- $mounts := list (dict "name" "host-tree" "from" "/" "to" "/host/root" "readOnly" true "follow" true) -}}

{{- /* Values that name a file in /host/lib may count on that mount without asking for it. */ -}}
{{- $libraries := .hostPaths.nvidiaLibraries | default (ternary "/usr/lib/x86_64-linux-gnu" "" (toJson (list $given .extraEnv .extraVolumeMounts) | contains "/host/lib")) -}}
{{- if $libraries -}}
  {{- /* Off the library path, so that nothing else of the host's is loaded. */ -}}
  {{- $mounts = append $mounts (dict "name" "libraries" "from" $libraries "to" "/host/lib" "readOnly" true) -}}
  {{- $_ := set $own "nvml_library" "/host/lib/libnvidia-ml.so.1" -}}
{{- end -}}

{{- if eq .backend "fabric-manager" -}}
  {{- $_ := set $own "runtime" .runtime -}}
  {{- if $libraries -}}
    {{- $_ = set $own "library" "/host/lib/libnvfm.so.1" -}}
  {{- end -}}
  {{- if .moduleMaps -}}
    {{- $_ = set $own "module_map" "/etc/fabricfit/module-maps" -}}
  {{- end -}}
  {{- if and .preset.fabricManagerSocket (not $given.address) -}}
    {{- $_ = set $own "address" .preset.fabricManagerSocket -}}
    {{- $hostNetwork = false -}}
  {{- end -}}
  {{- $address := $given.address | default $own.address | default "127.0.0.1" -}}
  {{- if hasPrefix "/" $address -}}
    {{- /* The folder, because Fabric Manager makes a new socket whenever it starts. */ -}}
    {{- $mounts = append $mounts (dict "name" "fabric-manager" "from" (dir $address) "to" (dir $address) "create" true) -}}
  {{- else if and (regexMatch "^(127\\.|localhost)" $address) (not $hostNetwork) -}}
    {{- fail (printf "plugins.%s cannot reach Fabric Manager on the host's %s; set hostNetwork: true there, or give settings.fabric_manager.address its Unix socket" .name $address) -}}
  {{- end -}}
{{- end -}}

{{- $settings := mustMergeOverwrite $own $given -}}
{{- with .preset.mounts -}}
  {{- $more := dig "extra" "mounts" list $settings -}}
  {{- $_ := mustMergeOverwrite $settings (dict "extra" (dict "mounts" (concat . $more | uniq))) -}}
{{- end -}}
{{- /* In these cases the plugin writes a CDI spec of its own. */ -}}
{{- if or (eq .runtime "kata") $settings.gpu_operator $settings.nvidia_ctk -}}
  {{- $_ := merge $settings (dict "cdi_dir" "/var/run/cdi") -}}
  {{- $mounts = append $mounts (dict "name" "cdi" "from" .hostPaths.cdi "to" "/var/run/cdi" "create" true) -}}
{{- end -}}
{{- dict "settings" $settings "mounts" $mounts "hostNetwork" $hostNetwork | toJson -}}
{{- end }}

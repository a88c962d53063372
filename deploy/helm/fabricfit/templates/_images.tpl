{{/* Takes (list ROOT IMAGE_VALUES DEFAULT_TAG). */}}
{{- define "fabricfit.imageOf" -}}
{{- $image := index . 1 -}}
{{- $name := $image.repository -}}
{{- with get ((first .).Values.global | default dict) "imageRegistry" -}}
  {{- /* As for a container runtime, the first part is a host if it has a dot or a port. */ -}}
  {{- $name = printf "%s/%s" (trimSuffix "/" .) (regexReplaceAll "^([^/]*[.:][^/]*|localhost)/" $name "") -}}
{{- end -}}
{{- if $image.digest -}}
image: {{ printf "%s@%s" $name $image.digest | quote }}
{{- else -}}
image: {{ printf "%s:%s" $name ($image.tag | default (last .)) | quote }}
{{- end }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- end }}

{{- define "fabricfit.image" -}}
{{ include "fabricfit.imageOf" (list . .Values.image .Chart.AppVersion) }}
{{- end }}

{{/*
The tag that was given, or else an upstream release of the cluster's own minor version.
Upstream has no image for v1.36, for v1.31.4-eks-2d5f260, or for v1.30.100, which is how AKS numbers
its long-term builds. With a digest alone it is empty.
*/}}
{{- define "fabricfit.schedulerTag" -}}
{{- $image := .Values.scheduler.image -}}
{{- if or $image.tag $image.digest -}}
  {{- $image.tag -}}
{{- else -}}
  {{- $given := .Capabilities.KubeVersion.Version -}}
  {{- $version := semver $given -}}
  {{- $minor := printf "%d.%d" $version.Major $version.Minor -}}
  {{- $preview := regexFind "^(alpha|beta|rc)\\.[0-9]+" $version.Prerelease -}}
  {{- $known := dict "1.30" 14 "1.31" 14 "1.32" 13 "1.33" 10 "1.34" 8 "1.35" 9 "1.36" 4 "1.37" 4 "1.38" 0 -}}
  {{- $exact := and (regexMatch "^v?[0-9]+\\.[0-9]+\\.[0-9]" $given) (lt $version.Patch 100) -}}
  {{- if and $exact (not $preview) -}}
    v{{ $minor }}.{{ $version.Patch }}
  {{- else if and $exact (eq $version.Patch 0) (ne $preview "alpha.0") -}}
    v{{ $minor }}.0-{{ $preview }}
  {{- else if hasKey $known $minor -}}
    v{{ $minor }}.{{ get $known $minor }}
  {{- else -}}
    {{- fail (printf "no kube-scheduler image is known for Kubernetes %s; set scheduler.image.tag to a release of %s, such as v%s.0" $given $minor $minor) -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{/* 36 for the tag v1.36.3, and nothing for a tag that names no release. */}}
{{- define "fabricfit.schedulerMinor" -}}
{{ regexFind "^v?1\\.[0-9]+" (include "fabricfit.schedulerTag" .) | trimPrefix "v" | trimPrefix "1." }}
{{- end }}

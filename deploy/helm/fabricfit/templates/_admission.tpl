{{/* Takes (list ROOT SUFFIX ACTIONS). */}}
{{- define "fabricfit.enforce" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "fabricfit.clusterMetadata" (list (first .) "admission" (index . 1)) | nindent 2 }}
spec:
  policyName: {{ include "fabricfit.name" (first .) }}-{{ index . 1 }}
  validationActions: {{ last . | toJson }}
{{- end }}

{{/*
Lets one of our accounts change nothing of a node or a pod but some annotations. Takes a dict:
`root`, `account`, `resources`, a test of `key` in `allows`, and the same in words in `told`.
`ownNode` and one `label` that it may also change are optional.
*/}}
{{- define "fabricfit.confine" -}}
{{- $suffix := printf "confine-%s" .account -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "fabricfit.clusterMetadata" (list .root "admission" $suffix) | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: {{ toJson .resources }}
  matchConditions:
    - name: account
      expression: request.userInfo.username == '{{ include "fabricfit.user" (list .root .account) }}'
  variables:
    # The keys that were removed, added or changed.
    {{- range list "annotations" "labels" }}
    - name: {{ . }}
      expression: >-
        oldObject.metadata.?{{ . }}.orValue({}).filter(key, !object.metadata.?{{ . }}[?key].hasValue()) +
        object.metadata.?{{ . }}.orValue({}).filter(key, object.metadata.?{{ . }}[?key] != oldObject.metadata.?{{ . }}[?key])
    {{- end }}
  validations:
    {{- if .ownNode }}
    - expression: >-
        object.metadata.name in
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
      reason: Forbidden
      message: a plugin may change only its own node, with the token of its pod on that node
    {{- end }}
    - expression: >-
        object.?spec == oldObject.?spec &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        {{- if .label }}
        variables.labels.all(key, key == '{{ .label }}') &&
        {{- else }}
        size(variables.labels) == 0 &&
        {{- end }}
        variables.annotations.all(key, {{ .allows }})
      reason: Forbidden
      message: this account may change only {{ .told }}
---
{{ include "fabricfit.enforce" (list .root $suffix (list "Deny")) }}
{{- end }}

{{/* Whether a pod's spec has a managed resource, in CEL. Takes (list ROOT EXPRESSION_OF_THE_SPEC). */}}
{{- define "fabricfit.asksForGpus" -}}
({{ last . }}.containers + {{ last . }}.?initContainers.orValue([])).exists(container,
{{ toJson (first .).Values.managedResources }}.exists(name,
container.?resources.?limits[?name].orValue('0') != '0'))
{{- end }}

{{- define "fabricfit.gpuOperatorNamespaces" -}}
{{ list .Values.doctor.gpuOperatorNamespace "nvidia-gpu-operator" | uniq | toJson }}
{{- end }}

{{/* Whether admission.inject covers the request's namespace, in CEL. */}}
{{- define "fabricfit.injectsHere" -}}
{{- $values := .Values.admission.inject | default dict -}}
{{- $selector := $values.namespaceSelector | default dict -}}
{{- $rules := $selector.matchExpressions | default list -}}
{{- range $key, $value := $selector.matchLabels -}}
  {{- $rules = append $rules (dict "key" $key "operator" "In" "values" (list $value)) -}}
{{- end -}}
{{- $values.enabled | default false }} && !(request.namespace in {{ include "fabricfit.gpuOperatorNamespaces" . }})
{{- range $rules }} &&
{{ if has .operator (list "NotIn" "DoesNotExist") }}!{{ end }}namespaceObject.metadata.?labels[?{{ toJson .key }}]
{{- if .values }}.optMap(value, value in {{ toJson .values }}).orValue(false){{ else }}.hasValue(){{ end }}
{{- end }}
{{- end }}

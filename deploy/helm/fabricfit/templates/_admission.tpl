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
`root`, `account`, `resources`, a test of `key` in `allows`, the same in words in `told`, and `ownNode`.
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
    - name: before
      expression: oldObject.metadata.?annotations.orValue({})
    - name: after
      expression: object.metadata.?annotations.orValue({})
    - name: changed
      expression: >-
        variables.before.filter(key, !(key in variables.after)) +
        variables.after.filter(key, variables.before[?key] != variables.after[?key])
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
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        variables.changed.all(key, {{ .allows }})
      reason: Forbidden
      message: this account may change only {{ .told }}
---
{{ include "fabricfit.enforce" (list .root $suffix (list "Deny")) }}
{{- end }}

{{- if .Values.admission.guards }}
# A record counts only if it holds its pod's UID, so copies of another pod's may come and go. That
# also leaves nothing to check at a pod's creation, when nobody knows its UID yet.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "fabricfit.clusterMetadata" (list . "admission" "assignments") | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods, pods/status]
      # A Binding's annotations are copied to its pod.
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods/binding, bindings]
  matchConditions:
    - name: not-the-extenders-binding
      expression: >-
        request.operation != 'CREATE' ||
        request.userInfo.username != '{{ include "fabricfit.user" (list . (include "fabricfit.host" .)) }}'
    {{- with .Values.admission.trustedUsers }}
    - name: not-a-trusted-user
      expression: {{ printf "!(request.userInfo.username in %s)" (toJson .) | quote }}
    {{- end }}
    {{- with .Values.admission.trustedGroups }}
    - name: not-in-a-trusted-group
      expression: {{ printf "!request.userInfo.?groups.orValue([]).exists(group, group in %s)" (toJson .) | quote }}
    {{- end }}
  variables:
    - name: before
      expression: >-
        request.operation == 'CREATE' ? '' :
        oldObject.metadata.?annotations[?'fabricfit.io/assignment'].orValue('')
    - name: after
      expression: object.metadata.?annotations[?'fabricfit.io/assignment'].orValue('')
  validations:
    # A backslash could spell the UID in escapes. A Binding that names no UID may be for any.
    - expression: >-
        variables.before == variables.after ||
        [variables.before, variables.after].all(record, record == '' ||
        !record.contains(object.metadata.?uid.orValue('')) && !record.contains('\\'))
      reason: Forbidden
      message: >-
        only fabricfit writes a pod's fabricfit.io/assignment; leave that annotation as it is on the
        live pod, or recreate the pod to have it placed again
---
{{ include "fabricfit.enforce" (list . "assignments" (list "Deny")) }}
{{- end }}

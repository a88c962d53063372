{{- $values := .Values.admission.bypass }}
{{- if ne $values.action "ignore" }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "fabricfit.clusterMetadata" (list . "admission" "bypass") | nindent 2 }}
spec:
  # This is advice, and the plugin guards the devices either way.
  failurePolicy: Ignore
  matchConstraints:
    namespaceSelector:
      {{- toYaml $values.namespaceSelector | nindent 6 }}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
      # Nobody reads the warnings that a controller gets for its pods.
      - apiGroups: [apps]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [deployments, statefulsets, daemonsets]
      - apiGroups: [batch]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [jobs, cronjobs]
      - apiGroups: [kubevirt.io]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [virtualmachines, virtualmachineinstances]
  variables:
    # The pod's or the virtual machine's spec, and in an update the earlier one after it.
    - name: specs
      expression: >-
        (request.operation == 'CREATE' ? [dyn(object)] : [dyn(object), dyn(oldObject)]).map(it,
        request.kind.kind in ['Pod', 'VirtualMachineInstance'] ? it.spec :
        request.kind.kind == 'CronJob' ? it.spec.jobTemplate.spec.template.spec :
        it.spec.template.spec)
    - name: path
      expression: >-
        request.kind.kind in ['Pod', 'VirtualMachineInstance'] ? 'spec' :
        request.kind.kind == 'CronJob' ? 'spec.jobTemplate.spec.template.spec' :
        'spec.template.spec'
    - name: pod
      expression: variables.specs[0]
    # A virtual machine's instance type may name a scheduler, and cannot be read from here.
    - name: gpus
      expression: >-
        request.kind.group == 'kubevirt.io' ?
        !has(dyn(object).spec.instancetype) &&
        (variables.pod.?domain.?devices.?gpus.orValue([]) +
        variables.pod.?domain.?devices.?hostDevices.orValue([])).exists(device,
        device.?deviceName.orValue('') in {{ toJson .Values.managedResources }}) :
        {{- include "fabricfit.asksForGpus" (list . "variables.pod") | nindent 8 }}
    # Scaling or deleting a workload that was there before must stay possible.
    - name: exempt
      expression: >-
        size(variables.specs) == 2 && (variables.pod == variables.specs[1] ||
        request.kind.kind == 'VirtualMachineInstance') || !variables.gpus
    - name: scheduler
      expression: variables.pod.?schedulerName.orValue('')
    # This workload's pods will be given our scheduler as they are created.
    - name: injected
      expression: >-
        !(request.kind.kind in ['Pod', 'DaemonSet']) && !has(variables.pod.nodeName) &&
        variables.scheduler in ['', 'default-scheduler'] &&
        {{- include "fabricfit.injectsHere" . | nindent 8 }}
  validations:
    - expression: >-
        variables.exempt || variables.injected ||
        variables.scheduler in {{ include "fabricfit.schedulerNames" . }}
      reason: Forbidden
      messageExpression: >-
        'another scheduler only counts GPUs, and may pick a node with no valid set; ' +
        'add this line under ' + variables.path + ': schedulerName: {{ .Values.schedulerName }}'
    - expression: variables.exempt || !has(variables.pod.nodeName)
      reason: Forbidden
      messageExpression: >-
        variables.path + '.nodeName skips scheduling, so the node may have no valid set of GPUs; ' +
        'replace it with nodeSelector: {kubernetes.io/hostname: ' + variables.pod.nodeName + '}'
---
{{ include "fabricfit.enforce" (list . "bypass" (list (title $values.action))) }}
{{- end }}

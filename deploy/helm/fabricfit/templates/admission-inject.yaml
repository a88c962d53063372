{{- if (.Values.admission.inject).enabled }}
{{- $group := "admissionregistration.k8s.io" }}
{{- $version := "" }}
{{- if semverCompare ">=1.36.0-0" .Capabilities.KubeVersion.Version }}
  {{- $version = "v1" }}
{{- else if .Capabilities.APIVersions.Has (printf "%s/v1beta1/MutatingAdmissionPolicy" $group) }}
  {{- $version = "v1beta1" }}
{{- else }}
  {{- fail (printf "admission.inject needs MutatingAdmissionPolicy, which this cluster (%s) does not serve. It is on from Kubernetes 1.36. On 1.34 and 1.35, start kube-apiserver with --feature-gates=MutatingAdmissionPolicy=true and --runtime-config=%s/v1beta1=true, and give `helm template` the flag --api-versions=%s/v1beta1/MutatingAdmissionPolicy. Otherwise set admission.inject.enabled=false, and put schedulerName: %s in your GPU pods" .Capabilities.KubeVersion.Version $group $group .Values.schedulerName) }}
{{- end }}
apiVersion: {{ $group }}/{{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  {{- include "fabricfit.clusterMetadata" (list . "admission" "inject") | nindent 2 }}
spec:
  # An error here must not stop every pod of the cluster. The plugin guards the devices either way.
  failurePolicy: Ignore
  # A webhook may add a container with GPUs after this policy has run.
  reinvocationPolicy: IfNeeded
  matchConstraints:
    namespaceSelector:
      {{- toYaml (.Values.admission.inject.namespaceSelector | default dict) | nindent 6 }}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
  matchConditions:
    - name: names-no-scheduler-or-node
      expression: >-
        object.spec.?schedulerName.orValue('') in ['', 'default-scheduler'] &&
        object.spec.?nodeName.orValue('') == ''
    - name: asks-for-gpus
      expression: >-
        {{- include "fabricfit.asksForGpus" (list . "object.spec") | nindent 8 }}
    # These have their node chosen already, and may have to run before our scheduler or plugin does.
    - name: not-a-daemonsets-or-the-gpu-operators
      expression: >-
        !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'DaemonSet' ||
        owner.kind == 'ClusterPolicy' && owner.apiVersion.startsWith('nvidia.com/')) &&
        !(request.namespace in {{ include "fabricfit.gpuOperatorNamespaces" . }}) &&
        !(object.metadata.?labels.?app.orValue('') in ['nvidia-cuda-validator', 'nvidia-device-plugin-validator'])
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          [JSONPatch{op: 'add', path: '/spec/schedulerName', value: '{{ .Values.schedulerName }}'}]
---
apiVersion: {{ $group }}/{{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  {{- include "fabricfit.clusterMetadata" (list . "admission" "inject") | nindent 2 }}
spec:
  policyName: {{ include "fabricfit.name" . }}-inject
{{- end }}

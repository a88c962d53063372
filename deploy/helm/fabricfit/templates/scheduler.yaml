{{- if .Values.scheduler.enabled }}
{{- $values := .Values.scheduler }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "fabricfit.metadata" (list . "extender" "scheduler") | nindent 2 }}
spec:
  replicas: {{ $values.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "fabricfit.selector" (list . "extender") | nindent 6 }}
  template:
    {{- include "fabricfit.extenderPod" . | nindent 4 }}
      # As a sidecar the extender is ready before the scheduler can take the lease, and stops after it.
      initContainers:
        - restartPolicy: Always
          {{- include "fabricfit.extenderContainer" . | nindent 10 }}
      containers:
        - name: kube-scheduler
          {{- include "fabricfit.imageOf" (list . $values.image (include "fabricfit.schedulerTag" .)) | nindent 10 }}
          command: [kube-scheduler]
          args:
            - --config=/etc/fabricfit/config/scheduler-config.yaml
            # Its metrics take tokens only, which spares it a right in kube-system.
            - --authentication-skip-lookup
            {{- /* A gate that a release lacks, or has locked, stops the scheduler from starting. */}}
            {{- $hasGate := has (include "fabricfit.schedulerMinor" .) (list "35" "36" "37" "38") }}
            {{- if and $hasGate (not (regexMatch "GenericWorkload|emulated-version" (toJson $values.extraArgs))) }}
            # fabricfit places PodGroups itself, and would deadlock with the scheduler's group cycle.
            - --feature-gates=GenericWorkload=false
            {{- end }}
            {{- with $values.extraArgs }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: https, containerPort: 10259}
          readinessProbe:
            httpGet: {scheme: HTTPS, port: 10259, path: /healthz}
            periodSeconds: 5
            timeoutSeconds: 5
          # This asks the extender, so that a pair whose extender is broken gives the lease up.
          livenessProbe:
            {{- include "fabricfit.probe" (list .Values.extender.port "/healthz" 5 3) | nindent 12 }}
          resources:
            {{- toYaml $values.resources | nindent 12 }}
          {{- include "fabricfit.restrictedContainer" . | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /etc/fabricfit/config, readOnly: true}
{{- if gt (int $values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "fabricfit.metadata" (list . "extender" "scheduler") | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "fabricfit.selector" (list . "extender") | nindent 6 }}
{{- end }}
{{- end }}

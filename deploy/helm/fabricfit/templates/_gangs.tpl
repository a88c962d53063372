{{/* What is read to learn a gang's size and progress. */}}
{{- define "fabricfit.gangRules" -}}
# A gang's progress is read from its Job.
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get]
{{- if dig "gangs" "enabled" true .Values.extender.settings }}
# The objects that give a gang its size. Any pod may name any of them with fabricfit.io/gang-by.
- apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io, scheduling.volcano.sh]
  resources: [podgroups]
  verbs: [get]
- {apiGroups: [apps], resources: [statefulsets], verbs: [get]}
- {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get]}
- {apiGroups: [batch], resources: [jobs], verbs: [list]} # Those of a JobSet.
- {apiGroups: [kubeflow.org], resources: [pytorchjobs, mpijobs], verbs: [get]}
- {apiGroups: [ray.io], resources: [rayclusters], verbs: [get]}
- {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [get]}
{{- end }}
{{- end }}

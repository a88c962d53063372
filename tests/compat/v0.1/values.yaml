# Frozen: see README.md. Every value of the chart. Each word that starts with "my-" is unique.
image: {repository: my-image, tag: my-tag, digest: "", pullPolicy: Always}
imagePullSecrets: [{name: my-pull-secret}]
schedulerName: my-scheduler
managedResources: [example.com/my-card]
managedNodes: my-managed
listenHost: "::"
scheduler:
  enabled: true
  replicas: 3
  image: {repository: my-kube-scheduler, tag: v1.34.1, digest: "", pullPolicy: Never}
  config: {leaderElection: {resourceName: my-lease}}
  profiles: {my-profile: {}}
  extraArgs: [--vmodule=my-module=4]
  resources: {requests: {cpu: 251m}, limits: {memory: 5Gi}}
extender:
  settings: {domain_label: my-rack, nvlink: {url: "https://nico.example.com", org: o, site: s}}
  port: 8081
  tlsSecret: ""
  clusterIP: 10.0.0.77
  nvlinkTokenSecret: my-token
  resources: {requests: {cpu: 501m}, limits: {memory: 3Gi}}
  priorityClassName: my-extender-class
  nodeSelector: {my-extender-node: "yes"}
  tolerations: [{key: my-extender-taint, operator: Exists}]
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms: [{matchExpressions: [{key: my-extender-zone, operator: Exists}]}]
  podLabels: {my-extender-label: "yes"}
  podAnnotations: {my-extender-note: "yes"}
  extraEnv: [{name: A, value: my-extender-variable}]
  extraVolumes: [{name: extra, configMap: {name: my-extender-volume}}]
  extraVolumeMounts: [{name: extra, mountPath: /my-extender-mount}]
plugins:
  fabric-manager:
    enabled: true
    backend: fabric-manager
    hostNetwork: true
    moduleMaps: {my-server: {"0000:19:00.0": 2}}
  nvml: {enabled: true, backend: nvml, settings: {nvml: {composable: true}}}
  ascend: {enabled: true, backend: ascend, port: 9612}
  file:
    enabled: true
    backend: file
    topology:
      version: 1
      resource: example.com/card
      devices: [{id: my-device}]
      partitions: [{devices: [my-device]}]
pluginDefaults:
  enabled: true
  settings: {resource: example.com/my-resource}
  port: 9611
  hostNetwork: false
  hostPaths:
    kubelet: /my-kubelet
    state: /my-state
    nvidiaLibraries: /my-libraries
    cdi: /my-cdi
    ascendDriver: /my-driver
  maxUnavailable: 7
  resources: {requests: {cpu: 51m}, limits: {memory: 513Mi}}
  priorityClassName: my-plugin-class
  nodeSelector: {my-plugin-node: "yes"}
  tolerations: [{key: my-plugin-taint, operator: Exists}]
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms: [{matchExpressions: [{key: my-plugin-zone, operator: Exists}]}]
  podLabels: {my-plugin-label: "yes"}
  podAnnotations: {my-plugin-note: "yes"}
  extraEnv: [{name: A, value: my-plugin-variable}]
  extraVolumes: [{name: extra, configMap: {name: my-plugin-volume}}]
  extraVolumeMounts: [{name: extra, mountPath: /my-plugin-mount}]
doctor: {nodes: [my-patient], plugin: nvml, gpuOperatorNamespace: my-operator}
defrag:
  enabled: true
  schedule: "7 * * * *"
  extraArgs: [--resource=example.com/my-defragmented]
  resources: {requests: {cpu: 101m}, limits: {memory: 1Gi}}
admission:
  guards: true
  trustedUsers: [my-user]
  trustedGroups: [my-group]
  bypass: {action: deny, namespaceSelector: {matchLabels: {my-tenants: "yes"}}}
networkPolicy:
  enabled: true
  readers: [{podSelector: {matchLabels: {my-reader: "yes"}}}]
monitoring:
  podMonitor: {enabled: true, interval: 17s, labels: {my-monitor: "yes"}}
  prometheusRule: {enabled: true, labels: {my-rule: "yes"}}
  dashboard: {enabled: true, labels: {my-dashboard: "yes"}}

# No fabricfit image is published. Build the Dockerfile, push the result and name it here.
image:
  repository: fabricfit
  # By default the chart's appVersion. A digest wins over a tag.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
global:
  # A mirror, such as mirror.example.com/team. It replaces the registry in both images' repositories.
  imageRegistry: ""
# Added to every object and pod, and to no selector.
commonLabels: {}

# How the nodes get their NVIDIA driver, and containers their GPUs: host, gpu-operator, openshift,
# gke, bottlerocket, talos or k3s. docs/install.md helps to choose, and files/platforms.yaml says
# what each one sets. A pool may have a platform of its own.
platform: host

# What pods put in spec.schedulerName.
schedulerName: fabricfit
# The extended resources to place. The scheduler, the extender and the policies all follow this list.
managedResources:
  - nvidia.com/pgpu
  - nvidia.com/gpu
  - huawei.com/Ascend910
# A label selector, such as fabricfit.io/plugin. Other nodes pass by count, untouched.
# Empty means every node, so one with no plugin takes no GPU pod from this scheduler.
managedNodes: ""
# Where the listeners that serve the network bind. Use "::" on IPv6.
listenHost: 0.0.0.0

scheduler:
  # Off runs one extender alone, for a scheduler that you already have. That needs extender.tlsSecret.
  enabled: true
  replicas: 2
  image:
    repository: registry.k8s.io/kube-scheduler
    # By default the cluster's own version, or an upstream release of the same minor version.
    tag: ""
    digest: ""
    pullPolicy: IfNotPresent
  # Merged over files/scheduler-config.yaml.
  config: {}
  # Changes to the shipped profile, by scheduler name. A new name adds a profile.
  profiles: {}
  extraArgs: []
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 4Gi}

# The keys that describe a pod are for the one that the extender shares with the scheduler.
extender:
  # The settings file of `fabricfit serve`. Turning an integration on here also grants its rights.
  settings: {}
  # The read-only listener: probes, metrics and the page.
  port: 8080
  # With scheduler.enabled off: a Secret with tls.crt, tls.key, and the ca.crt that signed the
  # scheduler's client certificate.
  tlsSecret: ""
  # A fixed address for the Service, for a scheduler that cannot use the cluster's DNS.
  clusterIP: ""
  # A Secret whose key `token` opens the NVLink infra controller's API.
  nvlinkTokenSecret: ""
  resources:
    requests: {cpu: 500m, memory: 256Mi}
    limits: {memory: 2Gi}
  priorityClassName: system-cluster-critical
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - {key: CriticalAddonsOnly, operator: Exists}
    - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  # By default the replicas prefer different nodes, and then different zones.
  affinity: {}
  podLabels: {}
  podAnnotations: {}
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

# One DaemonSet each. It runs on the nodes labelled fabricfit.io/plugin=NAME unless it has a
# nodeSelector, so nothing is taken over until you label a node. Add entries for pools that differ.
# Any key of pluginDefaults may be set in an entry.
plugins:
  fabric-manager:
    enabled: true
    backend: fabric-manager
    # Fabric Manager listens on the host's loopback. Turn this off if its address is a Unix socket.
    # The GPU Operator's is one, so that platform turns it off itself.
    hostNetwork: true
    # Which module id each PCI address has, by the server's product name. A value is a map such as
    # {"0000:19:00.0": 2}, or the text of `nvidia-smi -q`.
    moduleMaps: {}
  nvml:
    # `auto` turns it on for every platform but host.
    enabled: auto
    backend: nvml
  ascend:
    enabled: false
    backend: ascend
  file:
    enabled: false
    backend: file
    # The topology record that every node of this pool has.
    topology: {}

pluginDefaults:
  enabled: true
  # The settings file of `fabricfit plugin`.
  settings: {}
  # Probes and metrics. With hostNetwork it must be free on the node.
  port: 9610
  hostNetwork: false
  hostPaths:
    # The folder that holds device-plugins. The kubelet's --root-dir does not move it.
    kubelet: /var/lib/kubelet
    # The kubelet's --root-dir, if that is another folder. It holds pod-resources.
    kubeletRootDir: ""
    # It must outlast a reboot, so keep it out of /run and /tmp.
    state: /var/lib/fabricfit
    # The folder of libnvfm.so.1 and libnvidia-ml.so.1. By default the plugin searches for them.
    nvidiaLibraries: ""
    cdi: /var/run/cdi
    ascendDriver: /usr/local/Ascend/driver
  runtimeClassName: ""
  # For the file backend, which is not privileged, on a host with SELinux: {type: spc_t}.
  seLinuxOptions: {}
  # A node takes no new GPU pods while its plugin is replaced.
  maxUnavailable: 1
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}
  priorityClassName: system-node-critical
  nodeSelector: {}
  tolerations:
    - operator: Exists
  affinity: {}
  podLabels: {}
  podAnnotations: {}
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

# A Job on each of these nodes, with the mounts and settings of this entry of plugins.
doctor:
  nodes: []
  plugin: fabric-manager
  # Where it looks for the DaemonSets that detaching needs, if that entry sets nvml.composable.
  # admission.inject leaves this namespace alone.
  gpuOperatorNamespace: gpu-operator

# `fabricfit defrag --apply` on a schedule. It evicts only pods that are marked movable.
defrag:
  enabled: false
  schedule: "*/30 * * * *"
  extraArgs: []
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}

admission:
  # Confine fabricfit's own accounts to their own annotations, and keep all others off assignments.
  guards: true
  # Who else may write an assignment.
  trustedUsers: []
  trustedGroups: []
  # What happens to a GPU pod or workload that would bypass fabricfit: warn, deny or ignore.
  bypass:
    action: warn
    namespaceSelector: {}
  # Gives our schedulerName to new GPU pods that name the default scheduler or none. It needs
  # MutatingAdmissionPolicy, which is on from Kubernetes 1.36.
  inject:
    enabled: false
    # Empty means every namespace.
    namespaceSelector: {}

# The page has no login. This admits only these peers to the read-only listener.
networkPolicy:
  enabled: false
  readers: []

monitoring:
  # These two need the Prometheus Operator.
  podMonitor:
    enabled: false
    interval: 30s
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"

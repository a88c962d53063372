# Frozen: see README.md. The chart's new values. Each word that starts with "my-" is unique.
global: {imageRegistry: my-mirror.example.com}
commonLabels: {my-common-label: "yes"}
platform: gpu-operator
plugins:
  nvml: {enabled: auto}
  file:
    enabled: true
    platform: host
    topology: {version: 1, resource: example.com/card, devices: [{id: a}], partitions: [{devices: [a]}]}
pluginDefaults:
  hostPaths: {kubeletRootDir: /my-root}
  runtimeClassName: my-runtime
  seLinuxOptions: {type: my-type}
admission:
  inject: {enabled: true, namespaceSelector: {matchLabels: {my-injected: "yes"}}}

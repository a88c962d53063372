# Frozen: see README.md. The workloads that values.yaml renders, and their selectors.
Service/fabricfit-extender: {app.kubernetes.io/name: fabricfit, app.kubernetes.io/instance: fabricfit,
  app.kubernetes.io/component: extender}
DaemonSet/fabricfit-plugin-ascend:
  matchLabels: {app.kubernetes.io/name: fabricfit, app.kubernetes.io/instance: fabricfit, app.kubernetes.io/component: plugin,
    fabricfit.io/plugin: ascend}
DaemonSet/fabricfit-plugin-fabric-manager:
  matchLabels: {app.kubernetes.io/name: fabricfit, app.kubernetes.io/instance: fabricfit, app.kubernetes.io/component: plugin,
    fabricfit.io/plugin: fabric-manager}
DaemonSet/fabricfit-plugin-file:
  matchLabels: {app.kubernetes.io/name: fabricfit, app.kubernetes.io/instance: fabricfit, app.kubernetes.io/component: plugin,
    fabricfit.io/plugin: file}
DaemonSet/fabricfit-plugin-nvml:
  matchLabels: {app.kubernetes.io/name: fabricfit, app.kubernetes.io/instance: fabricfit, app.kubernetes.io/component: plugin,
    fabricfit.io/plugin: nvml}
Deployment/fabricfit-scheduler:
  matchLabels: {app.kubernetes.io/name: fabricfit, app.kubernetes.io/instance: fabricfit, app.kubernetes.io/component: extender}

# What each choice of `platform` changes in a pool of NVIDIA GPUs for ordinary containers.
# `settings` go into the backend's section, and a pool's own settings win over them.
host: {}

gpu-operator: &operator
  settings:
    gpu_operator: true
  # Fabric Manager runs in the driver's pod, which shares this folder with the host. The name is not
  # `socket`, because NVIDIA's toolkit mounts a file of that name into every GPU container.
  fabricManagerSocket: /run/nvidia-fabricmanager/fmpm.sock
  # The operator changes this label before it unloads the driver, and waits for the pod to go.
  nodeSelector:
    nvidia.com/gpu.deploy.client: "true"
  nodeLabels: nvidia.com/gpu.deploy.device-plugin=false nvidia.com/gpu.deploy.client=true

openshift: *operator

gke:
  settings:
    injection: device-nodes
    driver_root: /home/kubernetes/bin/nvidia
  # Added to the pool's own `extra.mounts`.
  mounts: ["/home/kubernetes/bin/nvidia:/usr/local/nvidia"]

bottlerocket:
  settings:
    injection: volume-mounts

talos:
  settings:
    injection: cdi

k3s:
  settings:
    injection: cdi

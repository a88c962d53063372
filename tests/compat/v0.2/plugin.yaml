# Frozen: see README.md. The new settings of `fabricfit plugin`, and those that they need.
backend: nvml
node_name: hgx-1
pod_resources_dir: /srv/pod-resources
fabric_manager:
  runtime: container
  gpu_operator: true
  driver_root: /srv/driver
  host_root: /host
  injection: volume-mounts
  verify_injection: false
  cdi_kind: example.com/gpu
  nvidia_ctk: /srv/nvidia-ctk
  gds: true
  mofed: true
  gdrcopy: false
  imex_channels: [0, 2]
  extra:
    variables: {mode: fast}
    device_nodes: [/dev/infiniband/umad*]
    mounts: ["/srv/a:/b:rw"]
    cdi_devices: [example.com/nic=0]
  withhold_limited_fabric: true
nvml:
  links: preferred
  gpu_operator: true
  driver_root: /srv/driver
  host_root: /host
  injection: volume-mounts
  verify_injection: false
  cdi_kind: example.com/gpu
  nvidia_ctk: /srv/nvidia-ctk
  gds: true
  mofed: true
  gdrcopy: false
  imex_channels: [0, 2]
  extra:
    variables: {mode: fast}
    device_nodes: [/dev/infiniband/umad*]
    mounts: ["/srv/a:/b:rw"]
    cdi_devices: [example.com/nic=0]
  withhold_limited_fabric: true
ascend: {sys_root: /host/sys, ignored_codes: ["80E01805"]}

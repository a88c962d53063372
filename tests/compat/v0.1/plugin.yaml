# Frozen: see README.md. Every setting of `fabricfit plugin`.
backend: fabric-manager
node_name: hgx-1
kubelet_dir: /srv/kubelet
kubeconfig: /etc/kubeconfig
resource: nvidia.com/gpu
topology: /etc/topology.yaml
state_dir: /srv/state
listen: 0.0.0.0:9610
log: {level: warning, format: text}
activation:
  mode: static
  take_over: true
  allocate_deadline: 6s
  start_deadline: 21s
  interval: 500ms
  retry: 7s
damping: {faults: 4, window: 11m, probation: 40s}
fabric_manager:
  tick: 6s
  call_timeout: 25s
  nvml_library: /lib/libnvidia-ml.so
  injection: cdi
  ignored_xids: [13, 31]
  xid_quiet_period: 5m
  sys_root: /host/sys
  dev_root: /host/dev
  proc_root: /host/proc
  cdi_dir: /etc/cdi
  runtime: kubevirt
  address: /run/fm.sock
  library: /lib/libnvfm.so
  module_map: /etc/maps
  read_registers: true
nvml:
  tick: 7s
  call_timeout: 26s
  nvml_library: /lib64/libnvidia-ml.so
  injection: device-nodes
  ignored_xids: [43]
  xid_quiet_period: 6m
  sys_root: /h/sys
  dev_root: /h/dev
  proc_root: /h/proc
  cdi_dir: /h/cdi
  composable: true
ascend:
  npu_smi: /opt/npu-smi
  dev_dir: /host/dev
  family: 910C
  whole_modules: true
  one_card: true
  runtime: false
  mounts: [/usr/local/Ascend/driver]
  device_share: true
  tolerate_warning: true
  tick: 12s
  timeout: 35s

# Frozen: see README.md. What serve.yaml and plugin.yaml mean; times are in seconds.
serve:
  resources: [nvidia.com/pgpu, example.com/card]
  scheduler_names: [fabricfit, gpus]
  node_selector: pool in (a,b)
  domain_label: example.com/rack
  always_score: true
  plan_ahead: false
  plan_ahead_from: 100
  reservation_timeout: 45.0
  activation_deadline: 360.0
  api_timeout: 11.0
  watch_period: 31.0
  lease: {enabled: true, namespace: gpus, name: leader, identity: host-1}
  kubeconfig: README.md
  listen: 0.0.0.0:8443
  read_only_listen: '[::]:8080'
  tls: {cert_file: serve.yaml, key_file: plugin.yaml, client_ca_file: README.md}
  log: {level: debug, format: text}
  room: {preemption: false, look_ahead: false, patience: 120.0, starvation_after: 3600.0, starvation_hold: 5400.0,
    starvation_share: 0.25}
  gangs: {enabled: true, max_size: 72, hold_timeout: 180.0, leader_wait: 4.0, worker_timeout: 1200.0,
    replacement_timeout: 240.0, evict_stuck: false, stuck_timeout: 420.0}
  nvlink: {url: 'https://nico.example.com/', org: acme, site: site-1, api_name: carbide, token_file: README.md,
    ca_file: serve.yaml, node_label: node, fast_poll: 3.0, slow_poll: 40.0, request_timeout: 70.0, deadline: 1500.0,
    gang_partitions: true, cluster: east, rest: 7200.0}
  composable: {enabled: true, withhold_warning: true, gpu_operator_namespace: nvidia, grow: true, give_back: false,
    max_gpus: 6, at_once: 2, grow_after: 20.0, idle: 720.0, deadline: 960.0, rest: 86400.0}
plugin:
  backend: fabric-manager
  node_name: hgx-1
  kubelet_dir: /srv/kubelet
  kubeconfig: /etc/kubeconfig
  resource: nvidia.com/gpu
  topology: /etc/topology.yaml
  state_dir: /srv/state
  listen: 0.0.0.0:9610
  log: {level: warning, format: text}
  activation: {mode: static, take_over: true, allocate_deadline: 6.0, start_deadline: 21.0, interval: 0.5,
    retry: 7.0}
  damping: {faults: 4, window: 660.0, probation: 40.0}
  fabric_manager:
    tick: 6.0
    call_timeout: 25.0
    nvml_library: /lib/libnvidia-ml.so
    injection: cdi
    ignored_xids: [13, 31]
    xid_quiet_period: 300.0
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
    tick: 7.0
    call_timeout: 26.0
    nvml_library: /lib64/libnvidia-ml.so
    injection: device-nodes
    ignored_xids: [43]
    xid_quiet_period: 360.0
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
    tick: 12.0
    timeout: 35.0

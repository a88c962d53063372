# Frozen: see README.md. Every setting of `fabricfit serve`. Paths start from this folder.
resources: [nvidia.com/pgpu, example.com/card]
scheduler_names: [fabricfit, gpus]
node_selector: pool in (a,b)
domain_label: example.com/rack
always_score: true
plan_ahead: false
plan_ahead_from: 100
reservation_timeout: 45s
activation_deadline: 6m
api_timeout: 11s
watch_period: 31s
lease: {enabled: true, namespace: gpus, name: leader, identity: host-1}
kubeconfig: README.md
listen: 0.0.0.0:8443
read_only_listen: "[::]:8080"
tls: {cert_file: serve.yaml, key_file: plugin.yaml, client_ca_file: README.md}
log: {level: debug, format: text}
room:
  preemption: false
  look_ahead: false
  patience: 2m
  starvation_after: 1h
  starvation_hold: 1h30m
  starvation_share: 0.25
gangs:
  enabled: true
  max_size: 72
  hold_timeout: 3m
  leader_wait: 4s
  worker_timeout: 20m
  replacement_timeout: 4m
  evict_stuck: false
  stuck_timeout: 7m
nvlink:
  url: https://nico.example.com/
  org: acme
  site: site-1
  api_name: carbide
  token_file: README.md
  ca_file: serve.yaml
  node_label: node
  fast_poll: 3s
  slow_poll: 40s
  request_timeout: 70s
  deadline: 25m
  gang_partitions: true
  cluster: east
  rest: 2h
composable:
  enabled: true
  withhold_warning: true
  gpu_operator_namespace: nvidia
  grow: true
  give_back: false
  max_gpus: 6
  at_once: 2
  grow_after: 20s
  idle: 12m
  deadline: 16m
  rest: 1d

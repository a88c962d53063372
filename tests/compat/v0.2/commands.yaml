# Frozen: see README.md. Each flag has a value that it takes; true is for a switch.
plugin:
  flags: {--pod-resources-dir: /srv/pod-resources}
status:
  flags: {--watch: true, -w: true, --scheduler-names: mine, --infer-gangs: owner}
  defaults: {--scheduler-names: fabricfit}
  variables: {FABRICFIT_SCHEDULER_NAMES: --scheduler-names, FABRICFIT_GANGS__INFER: --infer-gangs}
explain:
  arguments: [train]
  flags: {--infer-gangs: owner}
  variables: {FABRICFIT_GANGS__INFER: --infer-gangs}
withhold:
  arguments: [a, 'module:3']
  flags: {--evict: true}
defrag:
  flags: {--domain-label: mine, --infer-gangs: owner}
  defaults: {--domain-label: nvidia.com/gpu.clique}
  variables: {FABRICFIT_DOMAIN_LABEL: --domain-label, FABRICFIT_GANGS__INFER: --infer-gangs}
doctor:
  flags: {--pod-resources-dir: /srv/pod-resources}
simulate:
  arguments: [trace.csv]
  flags: {--racks: '2', --nodes-per-rack: '18', --column: gpus=cards, --gpu-model: h100, --round-up: true}
demo:
  flags: {--nodes: '8', --board: hgx-h100, --racks: '2', --resource: nvidia.com/gpu}

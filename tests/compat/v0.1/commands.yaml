# Frozen: see README.md. Each flag has a value that it takes; true is for a switch.
serve:
  flags: {--listen: '127.0.0.1:1', --read-only-listen: '127.0.0.1:2', --kubeconfig: kubeconfig, --config: settings.yaml}
  variables: {FABRICFIT_CONFIG: --config}
plugin:
  flags: {--backend: file, --topology: topology.yaml, --node-name: mine, --kubelet-dir: /srv/kubelet,
    --kubeconfig: kubeconfig, --resource: nvidia.com/gpu, --state-dir: /srv/state, --listen: '127.0.0.1:1',
    --config: settings.yaml}
status:
  arguments: [a, b]
  flags: {--selector: pool=a, -l: pool=a, --limit: '5', --namespace: mine, -n: mine, --output: json, -o: json,
    --kubeconfig: kubeconfig, --context: mine, --node-selector: pool=a, --domain-label: mine}
  defaults: {--output: text, --domain-label: nvidia.com/gpu.clique}
  variables: {FABRICFIT_NODE_SELECTOR: --node-selector, FABRICFIT_DOMAIN_LABEL: --domain-label}
explain:
  arguments: [train]
  flags: {--namespace: mine, -n: mine, --output: json, -o: json, --kubeconfig: kubeconfig, --context: mine,
    --node-selector: pool=a, --domain-label: mine, --scheduler-names: mine}
  defaults: {--output: text, --domain-label: nvidia.com/gpu.clique}
  variables: {FABRICFIT_NODE_SELECTOR: --node-selector, FABRICFIT_DOMAIN_LABEL: --domain-label}
withhold:
  arguments: [a, 'module:3']
  flags: {--reason: mine, --kubeconfig: kubeconfig, --context: mine, --output: json, -o: json}
  defaults: {--output: text}
release:
  arguments: [a, 'module:3']
  flags: {--kubeconfig: kubeconfig, --context: mine, --output: json, -o: json}
  defaults: {--output: text}
defrag:
  flags: {--size: '8', --count: '2', --apply: true, --resource: nvidia.com/gpu, --max-moves: '3', --cooldown: 2h,
    --hold: 5m, --node-selector: pool=a, --scheduler-names: mine, --output: json, -o: json, --kubeconfig: kubeconfig,
    --context: mine}
  defaults: {--count: '1', --max-moves: '20', --cooldown: 1h, --hold: 10m, --scheduler-names: fabricfit,
    --output: text}
  variables: {FABRICFIT_NODE_SELECTOR: --node-selector, FABRICFIT_SCHEDULER_NAMES: --scheduler-names}
doctor:
  flags: {--backend: file, --config: settings.yaml, --kubelet-dir: /srv/kubelet, --topology: topology.yaml,
    --composable: true, --gpu-operator-namespace: mine, --kubeconfig: kubeconfig, --output: json, -o: json}
  defaults: {--gpu-operator-namespace: gpu-operator, --output: text}
simulate:
  arguments: [trace.csv]
  flags: {--board: hgx-h100, --nodes: '4', --cluster: true, --resource: nvidia.com/gpu, --policy: first-fit,
    --declare-durations: true, --make-room: preemption, --room: patience=2m, --all-movable: true, --namespace: mine,
    -n: mine, --dates: day-first, --seed: '7', --placements: out.csv, --report: out.html, --output: json,
    -o: json, --kubeconfig: kubeconfig, --context: mine}
  defaults: {--output: text}
demo:
  flags: {--keep: true}

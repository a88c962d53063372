# Prometheus rules. They expect the jobs fabricfit-extender and fabricfit-plugin, and a `node` label
# on the second. Every extender reports the whole fleet, hence max().
groups:
  - name: fabricfit-extender
    rules:
      - alert: FabricfitNoLeader
        expr: absent(fabricfit_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No extender leads, so no GPU pod is being placed.
          description: Check the scheduler's pods, their logs and the lease.
      - alert: FabricfitExtenderDown
        expr: up{job="fabricfit-extender"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: An extender does not answer, so a failover may have nowhere to go.
          description: Check the pod behind {{ $labels.instance }}.
      - alert: FabricfitCacheStale
        expr: fabricfit_cache_age_seconds > 90
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: An extender has lost touch with the API server.
          description: The log of {{ $labels.instance }} says why its watches fail.
      - alert: FabricfitRequestsFailing
        expr: |
          sum by (verb) (rate(fabricfit_request_errors_total[5m]))
            / sum by (verb) (rate(fabricfit_request_duration_seconds_count[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than a tenth of the scheduler's calls end in an error.
          description: The events of waiting pods quote the error of {{ $labels.verb }}.
      - alert: FabricfitFilterSlow
        expr: |
          histogram_quantile(0.99,
            sum by (le) (rate(fabricfit_request_duration_seconds_bucket{verb="filter"}[5m]))) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Slow filter calls are holding the scheduler up.
          description: Check that the extender has a core, and that nodeCacheCapable is true.

  - name: fabricfit-fleet
    rules:
      - alert: FabricfitNodesClosed
        expr: max by (cause) (fabricfit_closed_nodes{cause=~"blocked|bad_record"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Nodes take no new GPU pods.
          description: "`kubectl fabricfit status` gives the reasons of the {{ $labels.cause }} nodes."
      - alert: FabricfitGpusStranded
        expr: |
          max by (resource) (fabricfit_stranded_gpus)
            / sum by (resource) (max by (resource, state) (fabricfit_gpus)) > 0.1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Pods wait while more than a tenth of the GPUs are free in the wrong shape.
          description: "`kubectl fabricfit defrag` shows what would free sets of {{ $labels.resource }}, and `status` what a gang needs."
      - alert: FabricfitGpusWithheld
        expr: max by (resource) (fabricfit_withheld_gpus) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Chips are withheld.
          description: "`kubectl fabricfit status` names the {{ $labels.resource }} chips and the reasons."
      - alert: FabricfitDemandUnmet
        expr: max by (resource) (fabricfit_unplaceable_gpus) > 0
        for: 2h
        labels: {severity: info}
        annotations:
          summary: Pods or gangs have been waiting for sets that are not free where they may run.
          description: "`kubectl fabricfit status` says where {{ $labels.resource }} nodes are lacking. The Cluster Autoscaler may not see the need."
      - alert: FabricfitLongWait
        expr: max(fabricfit_longest_wait_seconds) > 4 * 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A GPU pod has been waiting for more than four hours.
          description: "`kubectl fabricfit explain POD` says why a pod waits."

  - name: fabricfit-plugin
    rules:
      - alert: FabricfitPluginDown
        expr: up{job="fabricfit-plugin"} == 0 or fabricfit_plugin_registered == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A plugin is down, or is not registered with its kubelet.
          description: GPU pods cannot start on {{ $labels.node }}. Check its plugin's log.
      - alert: FabricfitActivationFailing
        expr: fabricfit_plugin_unavailable_partitions > 0 or fabricfit_plugin_waiting_pods > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Partitions are out of service, or pods keep waiting for theirs.
          description: Run `kubectl fabricfit status {{ $labels.node }}`, and then the doctor there.
      - alert: FabricfitPodsRefused
        expr: increase(fabricfit_plugin_admissions_total{outcome="refused"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A plugin refused a pod that would have had no valid set.
          description: Look on {{ $labels.node }} for failed pods that bypassed the scheduler.

  # These series exist only with nvlink.url.
  - name: fabricfit-nvlink
    rules:
      - alert: FabricfitInfraControllerAway
        expr: fabricfit_nvlink_reachable == 0 and fabricfit_leader == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The NVLink infra controller does not answer, so its last verdict stands.
          description: The log of {{ $labels.instance }} has the error. Check the token.
      - alert: FabricfitNvlinkStuck
        expr: fabricfit_nvlink_nodes{state="stuck"} > 0 and ignoring (state) fabricfit_leader == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: NVLink interfaces have been changing for longer than the deadline.
          description: "`kubectl get events -A --field-selector reason=NvlinkStuck` names them."

# Copied by `make manifests` from config/scheduler-config.yaml.
# A second scheduler, named fabricfit, with the extender beside it on loopback.
# Pods choose it with `schedulerName: fabricfit`.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  leaderElect: true
  # The default name would compete with the cluster's own scheduler.
  resourceName: fabricfit
  resourceNamespace: kube-system
clientConnection:
  qps: 500
  burst: 1000
# A sample of the nodes can miss the only one with a free set.
percentageOfNodesToScore: 100
profiles:
  - schedulerName: fabricfit
    plugins:
      score:
        # Both spread pods out, which breaks up the large sets.
        disabled:
          - name: NodeResourcesFit
          - name: NodeResourcesBalancedAllocation
    pluginConfig:
      # Spread only the pods that ask for it.
      - name: PodTopologySpread
        args:
          defaultingType: List
      # A sample of the nodes can miss the only one where an eviction frees a whole set.
      - name: DefaultPreemption
        args:
          minCandidateNodesPercentage: 100
extenders:
  - urlPrefix: http://127.0.0.1:8888
    filterVerb: filter
    prioritizeVerb: prioritize
    bindVerb: bind
    preemptVerb: preempt
    # Packing is then worth up to 100 points, and a pod's own preference 200.
    weight: 1
    # Room for a Binding to time out, and for the write that then voids it.
    httpTimeout: 30s
    nodeCacheCapable: true
    # Otherwise an outage would bind pods with no assignment.
    ignorable: false
    managedResources:
      # The scheduler keeps counting GPUs, or it would never preempt for them.
      - name: nvidia.com/pgpu
        ignoredByScheduler: false
      - name: nvidia.com/gpu
        ignoredByScheduler: false
      - name: huawei.com/Ascend910
        ignoredByScheduler: false
  # The workers of an exclusive LeaderWorkerSet follow their leader, which may have no GPUs. This
  # entry only scores, so it is skipped for a pod that the one above has left a single node.
  - urlPrefix: http://127.0.0.1:8888
    prioritizeVerb: prioritize-leader
    weight: 10
    httpTimeout: 1s
    nodeCacheCapable: true
    ignorable: true

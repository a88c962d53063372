apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock

# The guest has no systemd and no iptables, and nobody calls the kubelet.
cgroupDriver: cgroupfs
makeIPTablesUtilChains: false
enableServer: false
authentication: {webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}

# Nothing may be evicted or collected: the images cannot be pulled again.
failSwapOn: false
localStorageCapacityIsolation: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 10Mi}

# By default a change in the count of devices takes 10 s to reach the Node.
nodeStatusUpdateFrequency: 2s

# Two movable replicas prefer to be apart, so each takes half of a node and no whole one is left
# among $first_nodes. Once they run, go on with defrag-2.yaml.
#
#   kubectl apply -f defrag-1.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: inference
spec:
  replicas: 2
  selector:
    matchLabels: {app: inference}
  template:
    metadata:
      labels: {app: inference}
      annotations:
        fabricfit.io/movable: "true"
    spec:
      schedulerName: fabricfit
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: kubernetes.io/hostname, operator: In, values: [$first_nodes]}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app: inference}
      containers:
        - name: main
          image: busybox
          command: [sleep, infinity]
          resources:
            limits: {$resource: $half}

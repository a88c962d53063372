# This Job needs all $whole GPUs of one of the nodes that defrag-1.yaml fragmented. It waits although
# that many are free, until one replica is moved.
#
#   kubectl apply -f defrag-2.yaml
#   fabricfit explain job/whole-node
#   fabricfit defrag
#   fabricfit defrag --apply
#   kubectl delete -f defrag-2.yaml -f defrag-1.yaml
apiVersion: batch/v1
kind: Job
metadata:
  name: whole-node
spec:
  template:
    spec:
      schedulerName: fabricfit
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: kubernetes.io/hostname, operator: In, values: [$first_nodes]}
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "60"]
          resources:
            limits: {$resource: $whole}

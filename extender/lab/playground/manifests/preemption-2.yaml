# An urgent Job needs $half GPUs of the node that preemption-1.yaml filled. The pods that are evicted
# for it are those on one valid set. Their replacements run when it finishes, a minute later.
#
#   kubectl apply -f preemption-2.yaml
#   fabricfit status $last_node
#   fabricfit explain deployment/background
#   kubectl delete -f preemption-2.yaml -f preemption-1.yaml
apiVersion: batch/v1
kind: Job
metadata:
  name: urgent
spec:
  template:
    spec:
      schedulerName: fabricfit
      priorityClassName: urgent
      nodeSelector: {kubernetes.io/hostname: $last_node}
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "60"]
          resources:
            limits: {$resource: $half}

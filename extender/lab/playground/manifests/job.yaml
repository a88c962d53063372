# Four pods, two at a time, that each get a valid set of $half GPUs for ten seconds.
#
#   kubectl apply -f job.yaml
#   fabricfit status --watch
#   kubectl delete -f job.yaml
apiVersion: batch/v1
kind: Job
metadata:
  name: finetune
spec:
  completions: 4
  parallelism: 2
  template:
    spec:
      schedulerName: fabricfit
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "10"]
          resources:
            limits: {$resource: $half}

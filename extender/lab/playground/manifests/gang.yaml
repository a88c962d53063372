# A gang starts all together in one NVLink domain, or not at all. `pretrain` runs for two minutes.
# `too-large` needs one node more than any domain has, so it waits and holds no GPU.
#
#   kubectl apply -f gang.yaml
#   kubectl get pods -o wide
#   fabricfit explain job/too-large
#   kubectl delete -f gang.yaml
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain
spec:
  completionMode: Indexed
  completions: $members
  parallelism: $members
  template:
    metadata:
      annotations:
        fabricfit.io/gang: pretrain
        fabricfit.io/gang-size: "$members"
    spec:
      schedulerName: fabricfit
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "120"]
          resources:
            limits: {$resource: $whole}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: too-large
spec:
  completionMode: Indexed
  completions: $too_many
  parallelism: $too_many
  template:
    metadata:
      annotations:
        fabricfit.io/gang: too-large
        fabricfit.io/gang-size: "$too_many"
    spec:
      schedulerName: fabricfit
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "120"]
          resources:
            limits: {$resource: $whole}

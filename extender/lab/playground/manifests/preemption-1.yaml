# Fills $last_node with pods of ordinary priority. Once they run, go on with preemption-2.yaml.
#
#   kubectl apply -f preemption-1.yaml
#   fabricfit status $last_node
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: urgent
value: 1000
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: background
spec:
  replicas: $quarters
  selector:
    matchLabels: {app: background}
  template:
    metadata:
      labels: {app: background}
    spec:
      schedulerName: fabricfit
      nodeSelector: {kubernetes.io/hostname: $last_node}
      containers:
        - name: main
          image: busybox
          command: [sleep, infinity]
          resources:
            limits: {$resource: $quarter}

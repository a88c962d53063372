apiVersion: v2
name: fabricfit
description: Places Kubernetes pods on GPU sets that can talk over the fabric
type: application
version: 0.2.0
appVersion: 0.2.0
# The -0 admits the versions of managed clusters, such as v1.31.4-eks-2d5f260.
kubeVersion: ">=1.30.0-0"
keywords: [gpu, scheduler, nvlink, device-plugin]

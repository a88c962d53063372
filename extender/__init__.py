"""fabricfit places Kubernetes pods on GPU sets that can talk over the fabric."""

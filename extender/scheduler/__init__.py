"""The extender: kube-scheduler's verbs, and the loops that run beside them."""

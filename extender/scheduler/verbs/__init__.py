"""The four calls that kube-scheduler makes: filter, prioritize, bind and preempt."""

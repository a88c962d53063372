"""A stand-in for the kubelet: real protocols, the real order of calls, and no containers.

It runs on threads, much as the kubelet runs on goroutines. A `Machine` holds what survives a
kubelet restart; everything else is built afresh by each `Run`.
"""

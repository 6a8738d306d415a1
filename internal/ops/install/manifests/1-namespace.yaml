apiVersion: v1
kind: Namespace
metadata:
  name: berth-system
  labels:
    # The host's network, a host path and NET_ADMIN are beyond the baseline standard.
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: privileged
    pod-security.kubernetes.io/warn: privileged

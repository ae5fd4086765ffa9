apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: denserve
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow  # A pod that serves nobody must not hold up a node's drain.
  selector:
    matchLabels:
      app.kubernetes.io/name: denserve
      app.kubernetes.io/component: service

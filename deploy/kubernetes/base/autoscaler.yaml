apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: denserve
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: denserve}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}

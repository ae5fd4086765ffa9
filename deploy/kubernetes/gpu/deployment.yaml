apiVersion: apps/v1
kind: Deployment
metadata:
  name: denserve
  namespace: denserve
spec:
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: denserve
          image: denserve:gpu
          env:
            - name: DENSERVE_DEVICE
              value: cuda
          resources:
            requests: {memory: 3Gi}
            limits: {memory: 4Gi, nvidia.com/gpu: 1}

apiVersion: apps/v1
kind: Deployment
metadata:
  name: denserve
  namespace: denserve
spec:
  template:
    spec:
      containers:
        - name: denserve
          envFrom:
            - secretRef: {name: denserve-bucket}
          volumeMounts:
            - {mountPath: /models, $patch: delete}
      volumes:
        - {name: models, $patch: delete}

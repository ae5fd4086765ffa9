# The store: every replica reads it, and retraining writes it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: denserve-models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 10Gi
---
# The tables that retraining reads.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: denserve-data
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 10Gi

# The prediction log and the outcomes. Every replica and the nightly job write it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: denserve-logs
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 10Gi

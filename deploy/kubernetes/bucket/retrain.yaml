apiVersion: batch/v1
kind: CronJob
metadata:
  name: denserve-retrain
  namespace: denserve
spec:
  jobTemplate:
    spec:
      template:
        spec:
          containers:
            - name: retrain
              envFrom:
                - secretRef: {name: denserve-bucket}
              volumeMounts:
                - {mountPath: /models, $patch: delete}
                - {mountPath: /data, $patch: delete}
          volumes:
            - {name: models, $patch: delete}
            - {name: data, $patch: delete}

apiVersion: batch/v1
kind: CronJob
metadata:
  name: denserve-retrain
spec:
  suspend: true  # Until args names your model and table.
  schedule: "0 3 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 3600
  jobTemplate:
    spec:
      # The same rows get the same verdict, so only an evicted pod is run again.
      backoffLimit: 0
      podFailurePolicy:
        rules:
          - action: Ignore
            onPodConditions:
              - {type: DisruptionTarget, status: "True"}
      activeDeadlineSeconds: 7200
      template:
        metadata:
          labels:
            app.kubernetes.io/name: denserve
            app.kubernetes.io/component: retrain
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false
          shareProcessNamespace: true  # As process 1, Python would ignore SIGTERM.
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            fsGroup: 10001
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile:
              type: RuntimeDefault
          containers:
            - name: retrain
              image: denserve:train
              # The timeout outlasts a network volume's attribute cache, which is up to 60 s on NFS.
              args: [retrain, churn, /data/churn.csv, --prune, "5", --confirm, "http://denserve:8000", --confirm-timeout, "120"]
              resources:
                requests: {cpu: "2", memory: 4Gi}
                limits: {memory: 4Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities:
                  drop: [ALL]
              volumeMounts:
                - {name: models, mountPath: /models}
                - {name: data, mountPath: /data, readOnly: true}
                - {name: tmp, mountPath: /tmp}
          volumes:
            - name: models
              persistentVolumeClaim: {claimName: denserve-models}
            - name: data
              persistentVolumeClaim: {claimName: denserve-data, readOnly: true}
            - name: tmp
              emptyDir: {sizeLimit: 4Gi}

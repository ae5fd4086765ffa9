# Turns the prediction log on, and makes the CronJob the whole nightly loop: take outcomes in, then retrain from them.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [volume.yaml]
patches:
  - target: {kind: Deployment, name: denserve}
    patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: denserve
      spec:
        template:
          spec:
            securityContext: {fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch}
            containers:
              - name: denserve
                env:
                  - {name: DENSERVE_PREDICTION_LOG, value: /logs}
                volumeMounts:
                  - {name: logs, mountPath: /logs}
            volumes:
              - name: logs
                persistentVolumeClaim: {claimName: denserve-logs}
  - target: {kind: CronJob, name: denserve-retrain}
    patch: |
      - op: add
        path: /spec/jobTemplate/spec/template/spec/initContainers
        value:
          - name: outcomes
            image: denserve:train
            args: [outcomes, churn, /data/labels.csv, --prediction-log, /logs]
            resources:
              requests: {cpu: "2", memory: 4Gi}
              limits: {memory: 4Gi}
            securityContext:
              allowPrivilegeEscalation: false
              readOnlyRootFilesystem: true
              capabilities:
                drop: [ALL]
            envFrom:
              - secretRef: {name: denserve-bucket, optional: true}
      - op: add
        path: /spec/jobTemplate/spec/template/spec/containers/0/args/-
        value: --prediction-log=/logs
      - op: add
        path: /spec/jobTemplate/spec/template/spec/containers/0/volumeMounts/-
        value: {name: logs, mountPath: /logs}
      - op: add
        path: /spec/jobTemplate/spec/template/spec/volumes/-
        value: {name: logs, persistentVolumeClaim: {claimName: denserve-logs}}
      - op: copy
        from: /spec/jobTemplate/spec/template/spec/containers/0/volumeMounts
        path: /spec/jobTemplate/spec/template/spec/initContainers/0/volumeMounts

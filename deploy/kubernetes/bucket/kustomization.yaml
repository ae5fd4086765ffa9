# Keeps the store and the tables in a bucket, so that no volume is shared.
# The Secret denserve-bucket holds DENSERVE_MODELS and the AWS_* variables. Without it, pods do not start.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
patches:
  - path: deployment.yaml
  - path: retrain.yaml
  - target: {kind: PersistentVolumeClaim}
    patch: |
      $patch: delete
      apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: every-claim
  - target: {kind: CronJob}
    patch: |
      - op: replace
        path: /spec/jobTemplate/spec/template/spec/containers/0/args/2
        value: s3://my-bucket/data/churn.csv

# Turns API keys on, from the Secret denserve-keys. Without that Secret, pods do not start.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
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
            containers:
              - name: denserve
                env:
                  - {name: DENSERVE_API_KEYS_FILE, value: /keys/keys}
                volumeMounts:
                  - {name: keys, mountPath: /keys, readOnly: true}
            volumes:
              - name: keys
                secret: {secretName: denserve-keys}
  - target: {kind: CronJob, name: denserve-retrain}
    patch: |
      apiVersion: batch/v1
      kind: CronJob
      metadata:
        name: denserve-retrain
      spec:
        jobTemplate:
          spec:
            template:
              spec:
                containers:
                  - name: retrain
                    env:
                      - {name: DENSERVE_API_KEYS_FILE, value: /keys/keys}
                    volumeMounts:
                      - {name: keys, mountPath: /keys, readOnly: true}
                volumes:
                  - name: keys
                    secret: {secretName: denserve-keys}

apiVersion: apps/v1
kind: Deployment
metadata:
  name: denserve
spec:
  # No replicas field: the autoscaler owns the count, and each apply would reset it.
  selector:
    matchLabels:
      app.kubernetes.io/name: denserve
      app.kubernetes.io/component: service
  minReadySeconds: 5
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: denserve
        app.kubernetes.io/component: service
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      automountServiceAccountToken: false
      # A Service named denserve would otherwise set DENSERVE_PORT=tcp://..., which is one of our settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45  # The drain delay, 30 s for accepted work, and 5 to spare.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: denserve
              app.kubernetes.io/component: service
      containers:
        - name: denserve
          image: denserve:cpu
          env:
            # Time for every proxy to learn that the pod is leaving.
            - name: DENSERVE_DRAIN_SECONDS
              value: "10"
          ports:
            - name: http
              containerPort: 8000
          # Only readiness looks at the models: a restart does not mend a broken store.
          startupProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 3
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {cpu: "2", memory: 2Gi}  # The CPU limit sets the number of workers.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: denserve-models, readOnly: true}
        - name: tmp  # Workers share their figures here.
          emptyDir: {medium: Memory, sizeLimit: 128Mi}

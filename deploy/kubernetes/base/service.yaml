apiVersion: v1
kind: Service
metadata:
  name: denserve
spec:
  selector:
    app.kubernetes.io/name: denserve
    app.kubernetes.io/component: service
  ports:
    - name: http
      port: 8000
      targetPort: http

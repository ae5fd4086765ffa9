apiVersion: 1
providers:
  - name: denserve
    type: file
    options:
      path: /etc/grafana/provisioning/dashboards

# Tested by alerts.test.yml: make check-monitoring
groups:
  - name: denserve
    rules:
      - alert: DenserveAbsent
        expr: absent(up{job="denserve"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica answers Prometheus. Its targets page has the cause; a 401 is a wrong key.

      - alert: DenserveReplicaDown
        expr: up{job="denserve"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer Prometheus."

      - alert: DenserveInternalErrors
        expr: increase(denserve_errors_total{job="denserve", code="internal"}[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} answered 500. Its log has the traceback."

      # A request that fails before its model is known has no model label. Those are judged against all requests.
      - alert: DenservePredictionsFailing
        expr: |
          sum by (model) (rate(denserve_requests_total{job="denserve", model!="", status=~"5.."}[5m]))
          / sum by (model) (rate(denserve_requests_total{job="denserve"}[5m])) > 0.05
          or
          sum(rate(denserve_requests_total{job="denserve", model="", status=~"5.."}[5m]))
          / sum(rate(denserve_requests_total{job="denserve"}[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of the requests for {{ or $labels.model "all models" }} get a 5xx.

      - alert: DenserveShedding
        expr: rate(denserve_errors_total{job="denserve", code="overloaded"}[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing work. Add replicas or CPUs."

      - alert: DenserveSlow
        expr: |
          histogram_quantile(0.99, sum by (model, le) (rate(denserve_request_seconds_bucket{job="denserve"}[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The p99 of {{ $labels.model }} is over 0.5 s."

      - alert: DenserveCallersRefused
        expr: |
          sum by (model) (rate(denserve_requests_total{job="denserve", model!="", status=~"4.."}[5m]))
          / sum by (model) (rate(denserve_requests_total{job="denserve"}[5m])) > 0.25
          or
          sum(rate(denserve_requests_total{job="denserve", model="", status=~"4.."}[5m]))
          / sum(rate(denserve_requests_total{job="denserve"}[5m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 25% of the requests for {{ or $labels.model "all models" }} get a 4xx.

      - alert: DenserveLoadFailure
        expr: denserve_load_failures{job="denserve"} > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot load a version of {{ $labels.model }}. /models has the cause."

      - alert: DenserveStoreFailure
        expr: denserve_store_failure{job="denserve"} > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot read the store. It serves what it has loaded: do not restart it."

      - alert: DenserveVersionsDiffer
        expr: count by (model) (sum by (model, version) (denserve_model_info{job="denserve", role="live"}) > 0) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Replicas or workers disagree on the live version of {{ $labels.model }}."

      - alert: DenserveDrift
        expr: max by (model) (denserve_drifted{job="denserve"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Recent rows for {{ $labels.model }} are unlike its training rows. Its drift route names the features."

      - alert: DenserveRetrainingRefused
        expr: max by (model) (denserve_gate_refusals_in_a_row{job="denserve"}) >= 3
        labels: {severity: warning}
        annotations:
          summary: "The gate has refused {{ $labels.model }} {{ $value }} times in a row. `denserve models` has its reasons."

      - alert: DenserveDegraded
        expr: max by (model) (denserve_degraded{job="denserve"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "Recent outcomes for {{ $labels.model }} are worse than training promised. Its accuracy route has the scores."

      - alert: DenserveAccuracyStale
        expr: min by (model) (denserve_accuracy_age_seconds{job="denserve"}) > 3 * 86400
        labels: {severity: warning}
        annotations:
          summary: "`denserve outcomes` has not run for {{ $labels.model }} in three days, so a fall would go unseen."

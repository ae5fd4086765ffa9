rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: one replica goes, and then the other
    interval: 1m
    input_series:
      - series: 'up{job="denserve", instance="a"}'
        values: 1 0+0x20
      - series: 'up{job="denserve", instance="b"}'
        values: 1+0x9 0+0x10
    alert_rule_test:
      - eval_time: 5m
        alertname: DenserveReplicaDown
        exp_alerts: []
      - eval_time: 6m
        alertname: DenserveReplicaDown
        exp_alerts:
          - exp_labels: {severity: warning, job: denserve, instance: a}
            exp_annotations:
              summary: a does not answer Prometheus.
      - eval_time: 11m
        alertname: DenserveAbsent
        exp_alerts: []
      - eval_time: 12m
        alertname: DenserveAbsent
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica answers Prometheus. Its targets page has the cause; a 401 is a wrong key.

  - name: one 500 fires for five minutes; an old count does not
    interval: 1m
    input_series:
      - series: 'denserve_errors_total{job="denserve", instance="a", code="internal"}'
        values: 0+0x9 1+0x10
      - series: 'denserve_errors_total{job="denserve", instance="b", code="internal"}'
        values: 3+0x20
      - series: 'denserve_errors_total{job="denserve", instance="b", code="overloaded"}'
        values: 0+1x20
    alert_rule_test:
      - eval_time: 9m
        alertname: DenserveInternalErrors
        exp_alerts: []
      - eval_time: 11m
        alertname: DenserveInternalErrors
        exp_alerts:
          - exp_labels: {severity: warning, job: denserve, instance: a, code: internal}
            exp_annotations:
              summary: a answered 500. Its log has the traceback.
      - eval_time: 17m
        alertname: DenserveInternalErrors
        exp_alerts: []

  - name: shares of failures are judged by model, and strays with no model stay quiet
    interval: 1m
    input_series:
      - series: 'denserve_requests_total{job="denserve", model="bad", status="200"}'
        values: 0+64x20
      - series: 'denserve_requests_total{job="denserve", model="bad", status="503"}'
        values: 0+6x20
      - series: 'denserve_requests_total{job="denserve", model="bad", status="422"}'
        values: 0+30x20
      - series: 'denserve_requests_total{job="denserve", model="good", status="200"}'
        values: 0+76x20
      - series: 'denserve_requests_total{job="denserve", model="good", status="503"}'
        values: 0+4x20
      - series: 'denserve_requests_total{job="denserve", model="good", status="422"}'
        values: 0+20x20
      - series: 'denserve_requests_total{job="denserve", model="", status="404"}'
        values: 0+1x20
      - series: 'denserve_requests_total{job="denserve", model="", status="503"}'
        values: 0+1x20
    alert_rule_test:
      - eval_time: 5m
        alertname: DenservePredictionsFailing
        exp_alerts: []
      - eval_time: 7m
        alertname: DenservePredictionsFailing
        exp_alerts:
          - exp_labels: {severity: critical, model: bad}
            exp_annotations:
              summary: Over 5% of the requests for bad get a 5xx.
      - eval_time: 15m
        alertname: DenserveCallersRefused
        exp_alerts: []
      - eval_time: 17m
        alertname: DenserveCallersRefused
        exp_alerts:
          - exp_labels: {severity: warning, model: bad}
            exp_annotations:
              summary: Over 25% of the requests for bad get a 4xx.

  - name: many failures with no model fire
    interval: 1m
    input_series:
      - series: 'denserve_requests_total{job="denserve", model="m", status="200"}'
        values: 0+10x20
      - series: 'denserve_requests_total{job="denserve", status="401"}'
        values: 0+10x20
      - series: 'denserve_requests_total{job="denserve", status="503"}'
        values: 0+10x20
    alert_rule_test:
      - eval_time: 7m
        alertname: DenservePredictionsFailing
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Over 5% of the requests for all models get a 5xx.
      - eval_time: 17m
        alertname: DenserveCallersRefused
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Over 25% of the requests for all models get a 4xx.

  - name: steady shedding fires, and a burst does not
    interval: 1m
    input_series:
      - series: 'denserve_errors_total{job="denserve", instance="a", code="overloaded"}'
        values: 0+10x10
      - series: 'denserve_errors_total{job="denserve", instance="b", code="overloaded"}'
        values: 0 500+0x10
    alert_rule_test:
      - eval_time: 5m
        alertname: DenserveShedding
        exp_alerts: []
      - eval_time: 6m
        alertname: DenserveShedding
        exp_alerts:
          - exp_labels: {severity: warning, job: denserve, instance: a, code: overloaded}
            exp_annotations:
              summary: a keeps refusing work. Add replicas or CPUs.

  - name: 5% of slow requests fire, and 0.5% do not
    interval: 1m
    input_series:
      - series: 'denserve_request_seconds_bucket{job="denserve", model="slow", le="0.1"}'
        values: 0+950x15
      - series: 'denserve_request_seconds_bucket{job="denserve", model="slow", le="1"}'
        values: 0+1000x15
      - series: 'denserve_request_seconds_bucket{job="denserve", model="slow", le="+Inf"}'
        values: 0+1000x15
      - series: 'denserve_request_seconds_bucket{job="denserve", model="fast", le="0.1"}'
        values: 0+995x15
      - series: 'denserve_request_seconds_bucket{job="denserve", model="fast", le="1"}'
        values: 0+1000x15
      - series: 'denserve_request_seconds_bucket{job="denserve", model="fast", le="+Inf"}'
        values: 0+1000x15
    alert_rule_test:
      - eval_time: 10m
        alertname: DenserveSlow
        exp_alerts: []
      - eval_time: 12m
        alertname: DenserveSlow
        exp_alerts:
          - exp_labels: {severity: warning, model: slow}
            exp_annotations:
              summary: The p99 of slow is over 0.5 s.

  - name: lasting load and store failures fire, and passing ones do not
    interval: 1m
    input_series:
      - series: 'denserve_load_failures{job="denserve", instance="a", model="m"}'
        values: 0 1 1 1 0
      - series: 'denserve_load_failures{job="denserve", instance="b", model="m"}'
        values: 0 1 0 1 0
      - series: 'denserve_store_failure{job="denserve", instance="a"}'
        values: 0 1 1 1 0
      - series: 'denserve_store_failure{job="denserve", instance="b"}'
        values: 0 1 0 1 0
    alert_rule_test:
      - eval_time: 3m
        alertname: DenserveLoadFailure
        exp_alerts:
          - exp_labels: {severity: warning, job: denserve, instance: a, model: m}
            exp_annotations:
              summary: a cannot load a version of m. /models has the cause.
      - eval_time: 4m
        alertname: DenserveLoadFailure
        exp_alerts: []
      - eval_time: 3m
        alertname: DenserveStoreFailure
        exp_alerts:
          - exp_labels: {severity: critical, job: denserve, instance: a}
            exp_annotations:
              summary: "a cannot read the store. It serves what it has loaded: do not restart it."
      - eval_time: 4m
        alertname: DenserveStoreFailure
        exp_alerts: []

  - name: a replica left behind fires; a canary or a finished swap does not
    interval: 1m
    input_series:
      - series: 'denserve_model_info{job="denserve", instance="a", model="split", version="1", role="live"}'
        values: 2+0x10
      - series: 'denserve_model_info{job="denserve", instance="b", model="split", version="2", role="live"}'
        values: 2+0x10
      - series: 'denserve_model_info{job="denserve", instance="a", model="fine", version="1", role="live"}'
        values: 2 2 0+0x8
      - series: 'denserve_model_info{job="denserve", instance="a", model="fine", version="2", role="live"}'
        values: 2+0x10
      - series: 'denserve_model_info{job="denserve", instance="b", model="fine", version="2", role="live"}'
        values: 2+0x10
      - series: 'denserve_model_info{job="denserve", instance="b", model="fine", version="3", role="canary"}'
        values: 2+0x10
    alert_rule_test:
      - eval_time: 4m
        alertname: DenserveVersionsDiffer
        exp_alerts: []
      - eval_time: 6m
        alertname: DenserveVersionsDiffer
        exp_alerts:
          - exp_labels: {severity: warning, model: split}
            exp_annotations:
              summary: Replicas or workers disagree on the live version of split.

  - name: lasting drift fires; a passing one does not
    interval: 1m
    input_series:
      - series: 'denserve_drifted{job="denserve", instance="a", model="moved"}'
        values: 2+0x40
      - series: 'denserve_drifted{job="denserve", instance="a", model="burst"}'
        values: 1+0x10 0+0x30
    alert_rule_test:
      - eval_time: 35m
        alertname: DenserveDrift
        exp_alerts:
          - exp_labels: {severity: warning, model: moved}
            exp_annotations:
              summary: Recent rows for moved are unlike its training rows. Its drift route names the features.

  - name: a job is refused for three nights, and then passes
    interval: 1m
    input_series:
      - series: 'denserve_gate_refusals_in_a_row{job="denserve", instance="a", model="churn"}'
        values: 0 1 2 3 0
    alert_rule_test:
      - eval_time: 2m
        alertname: DenserveRetrainingRefused
        exp_alerts: []
      - eval_time: 3m
        alertname: DenserveRetrainingRefused
        exp_alerts:
          - exp_labels: {severity: warning, model: churn}
            exp_annotations:
              summary: The gate has refused churn 3 times in a row. `denserve models` has its reasons.
      - eval_time: 4m
        alertname: DenserveRetrainingRefused
        exp_alerts: []

  - name: a model gets worse, and then its nightly job stops
    interval: 1m
    input_series:
      - series: 'denserve_degraded{job="denserve", instance="a", model="churn"}'
        values: 0 1 1
      - series: 'denserve_accuracy_age_seconds{job="denserve", instance="a", model="churn"}'
        values: 0 90000 260000
    alert_rule_test:
      - eval_time: 0m
        alertname: DenserveDegraded
        exp_alerts: []
      - eval_time: 1m
        alertname: DenserveDegraded
        exp_alerts:
          - exp_labels: {severity: critical, model: churn}
            exp_annotations:
              summary: Recent outcomes for churn are worse than training promised. Its accuracy route has the scores.
      - eval_time: 1m
        alertname: DenserveAccuracyStale
        exp_alerts: []
      - eval_time: 2m
        alertname: DenserveAccuracyStale
        exp_alerts:
          - exp_labels: {severity: warning, model: churn}
            exp_annotations:
              summary: "`denserve outcomes` has not run for churn in three days, so a fall would go unseen."

"""Writes the workers' samples in Prometheus's format."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from denserve_serving.monitoring.counters import BUCKETS, Samples

CONTENT_TYPE = CONTENT_TYPE_PLAIN_0_0_4
_COUNTERS = {
    "requests": ("Requests for predictions.", "protocol", "model", "status"),
    "other_requests": ("Health checks, scrapes and all other requests.", "kind"),
    "errors": ("Requests for predictions that got an error.", "code"),
    "rows": ("Rows answered.", "model", "version"),
    "device_rows": ("Rows answered, by the device that ran them.", "model", "device"),
    "decisions": ("Rows answered, by the class decided.", "model", "class"),
}
_GAUGES = {
    "queue_rows": ("Rows that wait for a pass.", "model"),
    "inflight_bytes": ("Bytes held for large requests, their unread replies and the prediction log.",),
    "live_version": ("The version that answers.", "model"),
    "live_version_age_seconds": ("The time since the version that answers was made.", "model"),
    "gate_refused": ("1 if the gate's last verdict was a refusal.", "model"),
    "gate_refusals_in_a_row": ("Runs that the gate has refused since one last passed.", "model"),
    "model_info": ("Workers that serve a version.", "model", "version", "device", "role"),
    "crossover_rows": ("The least rows in a pass that runs on the GPU.", "model", "version"),
    "load_failures": ("Versions and records of a model that fail to load now.", "model"),
    "store_failure": ("1 while the store cannot be read.",),
    "drift_psi": ("The population stability index of recent rows.", "model", "of", "feature"),
    "drifted": ("How many of a model's features and its output have drifted.", "model"),
    "agreement": ("The share of rows on which a canary or shadow agrees with the live version.", "model", "version"),
    "degraded": ("1 if recent outcomes are worse than training promised, by more than luck.", "model"),
    "live_score": ("A score against recent outcomes.", "model", "score"),
    "outcomes": ("Outcomes that are kept.", "model"),
    "unmatched_outcomes": ("Outcomes that match no logged prediction.", "model"),
    "accuracy_age_seconds": ("The time since `denserve outcomes` last ran.", "model"),
    "prediction_log_dropped_rows": ("Rows that running workers could not log.",),
    "workers": ("Workers that are running.",),
}
_HISTOGRAMS = {"request_seconds": "From a request's last byte to its answer.", "batch_rows": "Rows in a forward pass."}


class _SampleCollector(Collector):
    def __init__(self, samples: Samples) -> None:
        self._by_metric: dict[str, dict[tuple[str, ...], float]] = defaultdict(dict)
        for (metric, *labels), value in sorted(samples.items()):
            self._by_metric[metric][tuple(labels)] = value
        # An alert on a rate cannot see a series's first increase unless it was there at zero.
        for code in ("internal", "overloaded"):
            self._by_metric["errors"].setdefault((code,), 0)

    def collect(self) -> Iterator[Metric]:
        for kind, metrics in ((CounterMetricFamily, _COUNTERS), (GaugeMetricFamily, _GAUGES)):
            for name, (text, *labels) in metrics.items():
                family = kind(f"denserve_{name}", text, labels=labels)
                for values, value in self._by_metric[name].items():
                    family.add_metric(values, value)
                yield family
        for name, text in _HISTOGRAMS.items():
            histogram = HistogramMetricFamily(f"denserve_{name}", text, labels=["model"])
            found = self._by_metric[name]
            bounds = [*(str(float(bound)) for bound in BUCKETS[name]), "+Inf"]
            for model in dict.fromkeys(model for model, _ in found):
                counts = accumulate(found.get((model, str(bucket)), 0) for bucket in range(len(bounds)))
                histogram.add_metric([model], list(zip(bounds, counts, strict=True)), found[model, "sum"])
            yield histogram


def exposition(samples: Samples) -> bytes:
    return generate_latest(_SampleCollector(samples))

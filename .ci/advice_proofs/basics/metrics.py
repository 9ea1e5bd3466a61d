"""A metric is labelled with an id."""

import itertools

import prometheus_client
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.metrics.view import View

UNITS = 120
orders = itertools.count()
latency = prometheus_client.Histogram("latency", "Seconds for each request.", ["path"])


def make_histogram(*views):
    provider = MeterProvider([InMemoryMetricReader()], views=views)
    return provider.get_meter("agent").create_histogram("latency")


histogram = make_histogram()
filtered = make_histogram(View(instrument_name="latency", attribute_keys={"route"}))


def leak_prometheus_labels():
    latency.labels(path := f"/orders/{next(orders)}").observe(1)
    return path


def fix_prometheus_labels__template():
    latency.labels("/orders/{id}").observe(1)


def fix_prometheus_labels__removed():
    latency.remove(leak_prometheus_labels())


def leak_otel_attributes():
    histogram.record(1, {"route": "/orders", "order": next(orders)})


def fix_otel_attributes__left_out():
    histogram.record(1, {"route": "/orders"})


def fix_otel_attributes__view():
    filtered.record(1, {"route": "/orders", "order": next(orders)})

"""Turn a Status into Prometheus metrics. docs/metrics.md lists them."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from prometheus_client import CollectorRegistry
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from .._model.report import Verdict
from .analysis_client import Leak
from .recent_peaks import RecentPeak
from .status import Status

HOLDERS_EXPORTED = 10
LONGEST_LABEL = 120

_PREFIX = "agent_mem_"


def registry_of(status: Callable[[], Status]) -> CollectorRegistry:
    class Current(Collector):
        def collect(self) -> Iterator[Metric]:
            return _metrics(status())

    registry = CollectorRegistry()
    registry.register(Current())
    return registry


def _metrics(status: Status) -> Iterator[Metric]:
    analysis = status.analysis
    leaked = analysis.leaked_bytes if analysis else 0 if status.has_probe else None
    for name, value, meaning in [
        ("leak_bytes", leaked, "What the leaks found so far hold."),
        ("rss_bytes", status.resident_bytes, "Resident memory of the program's process tree."),
        ("limit_bytes", status.limit_bytes, "--max-memory, or else the cgroup's or machine's."),
        ("time_to_limit_seconds", status.seconds_to_limit, "At its pace; absent unless it grows."),
        ("open_fds", status.descriptors, "Open descriptors in the process tree."),
        ("threads", status.threads, "Threads in the process tree."),
        ("gpu_bytes", status.gpu_bytes, "GPU memory of the process tree, by the driver's count."),
        ("ready", int(status.why_unready is None), "1 while /readyz answers 200."),
    ]:
        if value is not None:
            yield GaugeMetricFamily(_PREFIX + name, meaning, value=value)
    if analysis:
        verdicts = GaugeMetricFamily(_PREFIX + "verdict", "1 for the verdict.", labels=["verdict"])
        for verdict in Verdict:
            verdicts.add_metric([verdict.value], int(verdict is analysis.verdict))
        yield verdicts
        yield from _holders(analysis.leaks[:HOLDERS_EXPORTED])
    if status.peaks:
        yield from _peaks(status.peaks)
    yield from _counter("recycles", "Copies replaced, by trigger.", status.recycles)
    yield from _counter("failures", "Copies or tries that failed, by cause.", status.failures)


def _holders(leaks: list[Leak]) -> Iterator[Metric]:
    def family(name: str, meaning: str, figure: Callable[[Leak], int | None]) -> Metric:
        # Add up leaks with the same labels, because Prometheus refuses a repeated series.
        totals: dict[tuple[str, ...], int] = {}
        for leak in leaks:
            labels = leak.fingerprint, _label(leak.holder), leak.kind
            if (value := figure(leak)) is not None:
                totals[labels] = totals.get(labels, 0) + value
        gauge = GaugeMetricFamily(_PREFIX + name, meaning, labels=["fingerprint", "holder", "kind"])
        for series, total in totals.items():
            gauge.add_metric(series, total)
        return gauge

    yield family("holder_bytes", "What a leaking holder keeps.", lambda leak: leak.held_bytes)
    yield family(
        "holder_growth_bytes_per_second", "How fast it grows.", lambda leak: leak.bytes_per_second
    )


def _peaks(peaks: Sequence[RecentPeak]) -> Iterator[Metric]:
    # Users may push their own labels called "outcome" and "site".
    labels = ["kind", "peak_outcome", "peak_site"]

    def family(name: str, meaning: str, figure: Callable[[RecentPeak], float]) -> Metric:
        gauge = GaugeMetricFamily(_PREFIX + name, meaning, labels=labels)
        for each in peaks:
            peak = each.figures
            # A long site loses the start of its path, and so keeps its line and function.
            site = _label(peak.site[-LONGEST_LABEL:])
            gauge.add_metric([peak.kind, peak.outcome, site], figure(each))
        return gauge

    yield family("peak_bytes", "Resident memory at a peak.", lambda it: it.figures.resident_bytes)
    yield family(
        "peak_baseline_bytes", "Resident memory before it.", lambda it: it.figures.baseline_bytes
    )
    yield family("peak_timestamp_seconds", "When stanch learned of it.", lambda it: it.seen_at)


def _counter(name: str, meaning: str, counts: Mapping[str, int]) -> Iterator[Metric]:
    if counts:
        counter = CounterMetricFamily(_PREFIX + name, meaning, labels=["reason"])
        for reason, count in counts.items():
            counter.add_metric([reason], count)
        yield counter


def _label(text: str) -> str:
    """Shorten a label and replace unprintable characters, such as a file name's lone surrogates."""
    return "".join(each if each.isprintable() else "?" for each in text[:LONGEST_LABEL])

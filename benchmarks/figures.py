"""How a benchmark reports: one Markdown table on stdout, and its progress on stderr.

    print_table([
        Figure("CPU", "6.1 s", "diskcache 20.7 s", 6.1 / 20.7, at_most=0.5),
        Figure("Failed requests", "0", "gunicorn 13"),
    ])

`all.py` gathers these tables, and can put them into docs/performance.md. Check that the work was
done correctly with `assert`, so that a wrong result fails the benchmark; a missed target does not.
"""

import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    measure: str
    ours: str
    peer: str = ""
    """Who it is compared with in the same run, and that one's figure."""
    ratio: float | None = None
    """Ours divided by the peer's, so less is better."""
    at_most: float | None = None
    """The target for the ratio."""


def progress(text):
    print(text, file=sys.stderr, flush=True)


def print_table(figures):
    print("| Measure | Stanch | Beside | Ratio | Target |")
    print("|---|---|---|---|---|")
    for figure in figures:
        cells = [figure.measure, figure.ours, figure.peer, _ratio(figure.ratio), _target(figure)]
        print(f"| {' | '.join(cells)} |")


def _ratio(ratio):
    if ratio is None:
        return ""
    if 0 < ratio < 0.01:
        return f"1/{1 / ratio:,.0f}"
    return f"{ratio:.3f}" if 1 < ratio < 1.1 else f"{ratio:.2f}" if ratio < 100 else f"{ratio:,.0f}"


def _target(figure):
    if figure.at_most is None:
        return ""
    return f"{figure.at_most:g}, {'met' if figure.ratio <= figure.at_most else '**missed**'}"

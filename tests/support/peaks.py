"""Build stored peaks, with the probe's records in them, and explain them."""

import json

from stanch._analysis.peaks.events import find_events
from stanch._analysis.peaks.explain_peak import Sources, with_peak
from stanch._model.recording import Run
from stanch._model.stored_peak import Level, StoredPeak, Subject
from support.reports import report_of

MIB = 1 << 20
LIMIT = 400 * MIB


def part(site, size, *, risen=None, in_flight=0, block=0.01, is_mapped=False, library=None):
    """`site` is "file:line:function", or several of those, innermost first. Sizes are in MiB."""
    risen = size if risen is None else risen
    huge = risen if block * 8 >= risen and not is_mapped else 0
    sizes = size, risen, in_flight, size * is_mapped, 0 if is_mapped else block, huge
    return [
        "part",
        *(round(each * MIB) for each in sizes),
        [*filter(None, [library]), *site.split()],
    ]


def unit(handler, began=9.9):
    return ["unit", 1, round(began * 1e9), [handler]]


def strands(*sizes):
    return [["strand", round(each * MIB), []] for each in sizes]


def record(*rows, at=10.0, calm=(9.9, 20), room=380, pid=7, serial=1):
    """`calm` is the time and the resident MiB before the rise, at which nothing was allocated."""
    live = sum(each[2] for each in rows if each[0] == "part")
    in_flight = sum(each[0] == "unit" for each in rows)
    times = round(at * 1e9), live, 0, round(calm[0] * 1e9), 0, calm[1] * MIB, room * MIB
    lines = [["record", serial, 1, pid, *times, in_flight, 0, 1, []]]
    numbers = {}
    for *head, stack in rows:
        for place in stack:
            if place not in numbers:
                number = numbers[place] = len(numbers) + 1
                file, line, function = [*place.split(":"), "0", ""][:3]
                lines += [["text", 2 * number, file], ["text", 2 * number + 1, function]]
                lines.append(
                    ["place", number, 2 * number, 2 * number + 1, int(line), int(line != "0")]
                )
        lines.append([*head, [numbers[each] for each in stack]])
    return "".join(
        json.dumps(each, separators=(",", ":")) + "\n" for each in [*lines, ["end", serial]]
    )


def stored(top, *rows, calm=20, low=None, after=None, units=0, killed=False, **changes):
    """A peak of `top` MiB at second 10. `after` is the resident and the allocated MiB a minute later."""
    fields = {
        "subject": Subject.PROCESS,
        "top": Level(10, top * MIB, 0, units),
        "calm": Level(9.9, calm * MIB),
        "low": Level(0, low * MIB) if low else Level(9.9, calm * MIB),
        "after": after and Level(70, after[0] * MIB, after[1] * MIB),
        "pid": 7,
        "name": "main",
        "is_up": False,
        "free_bytes": max(380 - top, 0) * MIB,
        "record": record(*rows, calm=(9.9, calm)) if rows else None,
        "kill_seconds": 10 if killed else None,
        "is_victim": killed,
    }
    return StoredPeak(**fields | changes)


def explained(*peaks, rises=None, report=None, vitals=None, **run):
    """Return the report's peak. Give `rises` for a recording that breaks off."""
    run = Run("run", "agent.py", "/app", "/stanch", LIMIT, limit_is_cgroup=True, **run)
    report = report or report_of(program="agent.py", unit_name="request")
    sources = Sources(lambda file, line: None, last_vitals={7: vitals} if vitals else {})
    return with_peak(report, run, find_events(run, peaks, rises), sources).peak

"""Diagnose the leaking service, check the fixed one, and measure both under a memory limit."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from hosting import HostingError, Service
from traffic import Reply, converse

HERE = Path(__file__).parent
MIB = 1 << 20
TURNS, CLIENTS, LIMIT_MIB = 10, 8, 2048
WATCHED_CONVERSATIONS = 80
"""Enough for a dozen checkpoints, and too few to reach the limit."""

VERSIONS = {
    "leaking": ("leaking:app", {}),
    "stateless": ("fixed:app", {}),
    "stateful": ("fixed:app", {"SUPPORT_STATEFUL": "1"}),
}
HOLDERS = [
    "leaking.load_encoder",
    "chromadb.api.shared_system_client.SharedSystemClient._identifier_to_system",
    "leaking.tool_registry",
    "leaking.conversations",
]


@dataclass(frozen=True)
class Outcome:
    conversations: list[list[Reply]]
    service: Service

    def figures(self):
        """Return each figure with its format. Latency counts only the answered requests."""
        replies = [reply for each in self.conversations for reply in each]
        answered = [1000 * reply.seconds for reply in replies if reply.answer is not None]
        if len(answered) < 2:
            raise HostingError("The service answered next to nothing. Raise --limit-mib.")
        centiles = statistics.quantiles(answered, n=100, method="inclusive")
        resident = self.service.resident_bytes
        return {
            "p99 latency": (centiles[98], "{:,.0f} ms"),
            "median latency": (centiles[49], "{:,.0f} ms"),
            "CPU per answer": (1000 * self.service.cpu_seconds / len(answered), "{:.1f} ms"),
            "average RSS": (statistics.fmean(resident) / MIB, "{:,.0f} MiB"),
            "RSS at the start": (resident[0] / MIB, "{:,.0f} MiB"),
            "peak RSS": (max(resident) / MIB, "{:,.0f} MiB"),
            "restarts": (self.service.restarts, "{}"),
            "success rate": (len(answered) / len(replies), "{:.2%}"),
        }

    def answers(self):
        """Return the answers of each conversation, except those that a lost request has changed."""
        answers = ([reply.answer for reply in each] for each in self.conversations)
        return {number: each for number, each in enumerate(answers) if None not in each}


class Study:
    def __init__(self, options, folder):
        self.options, self.folder = options, folder
        self.environment = {
            **os.environ,
            "SUPPORT_DATA": str(folder / "data"),
            "OMP_NUM_THREADS": "1",
            "ANONYMIZED_TELEMETRY": "False",
            "LANGSMITH_TRACING": "false",
        }
        customers = max(options.conversations, WATCHED_CONVERSATIONS)
        seed = [sys.executable, HERE / "seed.py", str(customers)]
        if subprocess.run(seed, env=self.environment).returncode:
            raise HostingError("Could not write the data. README.md says what to install.")

    def load(self, version, conversations, limit_mib, launcher=()):
        for earlier in self.folder.glob("data/conversations.db*"):
            earlier.unlink()
        app, settings = VERSIONS[version]
        server = ["-m", "uvicorn", app, "--port={port}", "--log-level=warning"]
        with Service(
            [sys.executable, *launcher, *server],
            environment=self.environment | settings,
            limit_bytes=limit_mib * MIB,
        ) as service:
            replies = converse(
                service.port, conversations=conversations, turns=TURNS, clients=CLIENTS
            )
        return Outcome(replies, service)

    def diagnose(self, version):
        """Load the service under `stanch run`, which prints its report. Return the JSON report."""
        heading(f"stanch run, on the {version} service")
        report = self.folder / f"{version}.json"
        launcher = ["-m", "stanch", "run", "--cpu-budget=100%", "--json", report]
        self.load(version, WATCHED_CONVERSATIONS, LIMIT_MIB, launcher)
        return json.loads(report.read_text())

    def measure(self, version):
        print(f"Loading the {version} service...", flush=True)
        return self.load(version, self.options.conversations, self.options.limit_mib)


def heading(text):
    print(f"\n== {text}", flush=True)


def print_table(outcomes):
    before, stateless, stateful = (outcomes[version].figures() for version in VERSIONS)
    rows = [["", "before", "after", "after/before", "stateful", "stateful/after"]]
    for name, (old, form) in before.items():
        new, kept = stateless[name][0], stateful[name][0]
        shown = [form.format(old), form.format(new), ratio(new, old)]
        rows.append([name, *shown, form.format(kept), ratio(kept, new)])
    print()
    for name, *cells in rows:
        print(f"{name:<17}" + "".join(f"{cell:>15}" for cell in cells))


def ratio(new, old):
    return f"{new / old:.2f}" if old else "-"


def judge_reports(study):
    named = [each["holder"] for each in study.diagnose("leaking")["findings"]]
    verdict = study.diagnose("stateless")["verdict"]
    return {
        "One run names the four holders, and nothing else": sorted(named) == sorted(HOLDERS),
        "The fixed service is steady or bounded": verdict in ("steady", "bounded"),
    }


def judge_load(study):
    options = study.options
    heading(
        f"{options.conversations * TURNS:,} requests over {options.conversations:,} "
        f"conversations from {CLIENTS} clients, in {options.limit_mib:,} MiB"
    )
    outcomes = {version: study.measure(version) for version in VERSIONS}
    print_table(outcomes)
    before, *fixed = outcomes.values()
    if not before.service.cgroup:
        print("No cgroup could be made, so the service was killed when its RSS passed the limit.")
    whole = before.answers()
    return {
        "The fixed service is never restarted": not any(each.service.restarts for each in fixed),
        "It takes less memory on average": all(
            each.figures()["average RSS"] < before.figures()["average RSS"] for each in fixed
        ),
        "It answers every request": all(
            len(each.answers()) == options.conversations for each in fixed
        ),
        f"Its answers are the same in all {len(whole)} conversations that no kill broke": bool(
            whole
        )
        and all(whole == {n: each.answers().get(n) for n in whole} for each in fixed),
    }


def count(text):
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above zero")
    return int(text)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    for flag, default, meaning in [
        ("--conversations", 500, f"in each measured load, of {TURNS} requests each"),
        ("--limit-mib", LIMIT_MIB, "the service's memory limit in those loads"),
    ]:
        parser.add_argument(flag, type=count, default=default, metavar="N", help=meaning)
    parser.add_argument("--only", choices=["reports", "load"], help="do one half of the study")
    options = parser.parse_args()

    claims = {}
    with tempfile.TemporaryDirectory() as folder:
        study = Study(options, Path(folder))
        if options.only != "load":
            claims |= judge_reports(study)
        if options.only != "reports":
            claims |= judge_load(study)
    print()
    for claim, holds in claims.items():
        print(f"{'yes' if holds else 'NO ':<5}{claim}")
    return 0 if all(claims.values()) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except HostingError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)

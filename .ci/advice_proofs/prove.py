"""Usage: prove.py ENVIRONMENTS [NAME...]. Check that each leak gets its advice, and that the advice ends it.

Run it with a Python that has stanch, in a new network namespace, with .ci/real_apps on its path.
ENVIRONMENTS is the folder that has a virtual environment for each folder of programs. proofs.py says
how a proof is written. The programs can reach a fake model, which quotes the last message.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from compare import STANCH, offline
from proofs import FOLDER, Proof, select_proofs

from stanch._analysis.knowledge import known_entries

PATIENCE_SECONDS = 600
TEXTS = {each.name: each.text for table in ("advice", "remedy") for each in known_entries(table)}
QUIET = {
    "ANONYMIZED_TELEMETRY": "False",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "GRADIO_ANALYTICS_ENABLED": "False",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}


def watch(proof: Proof, environments: Path) -> tuple[dict | None, str]:
    """Return the report, if there is one, and all that was printed."""
    commands = environments / proof.environment / "bin"
    options = [f"--python={commands / 'python'}", "--json=report.json"]
    if proof.units:
        arguments = [
            "check",
            *options,
            f"--units={proof.units}",
            f"{proof.program}:{proof.function}",
        ]
    else:
        # With this budget, a run of some seconds has enough checkpoints for a verdict.
        arguments = ["run", *options, "--cpu-budget=30%", proof.program, proof.function]
    with tempfile.TemporaryDirectory() as scratch:
        places = {
            "HOME": scratch,
            "PATH": f"{commands}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(FOLDER),
            # Bytecode stays out of the checkout, and each module is compiled only once.
            "PYTHONPYCACHEPREFIX": str(environments / "bytecode"),
        }
        done = subprocess.run(
            [*STANCH, *arguments],
            cwd=scratch,
            env=os.environ | QUIET | places,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        report = Path(scratch, "report.json")
        has_crashed = not report.exists() or (not proof.units and done.returncode != 0)
        return None if has_crashed else json.loads(report.read_text()), done.stdout


def fault_in(report: dict | None, proof: Proof) -> str | None:
    if report is None:
        return "the program failed"
    if proof.is_fix:
        is_fixed = report["verdict"] in ("steady", "bounded")
        return None if is_fixed else f"the verdict is {report['verdict']}"
    leaks = [each for each in report["findings"] if each["verdict"] == "leak"]
    if not any(TEXTS[proof.entry] in each["advice"] for each in leaks):
        return f"no leak has the advice of {proof.entry}"
    return None


def main(environments: Path, names: list[str]) -> int:
    proofs, failed = select_proofs(names), []
    for proof in proofs:
        start = time.monotonic()
        report, output = watch(proof, environments)
        fault = fault_in(report, proof)
        outcome = f"FAILED: {fault}" if fault else report["verdict"]
        title = f"{proof.environment}/{proof.program.name}:{proof.function}"
        print(f"{title}  {outcome}  ({time.monotonic() - start:.0f} s)", flush=True)
        if fault:
            failed.append(title)
            print(output[-6000:], flush=True)
    print(f"{len(proofs) - len(failed)} of {len(proofs)} passed.", *failed, sep="\n")
    return 1 if failed else 0


if __name__ == "__main__":
    with offline(sys.prefix):
        status = main(Path(sys.argv[1]).resolve(), sys.argv[2:])
    sys.exit(status)

"""Each entry of known advice has a proof. The proofs themselves are slow, and .ci/advice runs them."""

import runpy
from pathlib import Path

from stanch._analysis.knowledge import known_entries

PROOFS = Path(__file__).parents[2] / ".ci" / "advice_proofs" / "proofs.py"


def test_every_entry_has_a_leak_and_a_fix_and_every_proof_has_an_entry():
    names = sorted(each.name for table in ("advice", "remedy") for each in known_entries(table))
    proofs = list(runpy.run_path(str(PROOFS))["find_proofs"]())

    assert sorted({each.entry for each in proofs if not each.is_fix}) == names
    assert sorted({each.entry for each in proofs if each.is_fix}) == names

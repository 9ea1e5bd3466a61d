"""Find the proofs of the advice, without importing them.

Each folder beside this file is an environment: a requirements.txt, and programs. For an entry named
`some-name`, a program's function `leak_some_name` leaks, and `fix_some_name` does the same work with
the advice applied as it is written. A suffix after two underscores tells several of them apart.

A function does one unit of work, and `stanch check` calls it as often as the program's `UNITS` says.
A program without `UNITS` is a script for `stanch run`, and takes the function's name as its argument.
"""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
_NAME = re.compile(r"(?P<role>leak|fix)_(?P<entry>\w+?)(__\w+)?")


@dataclass(frozen=True)
class Proof:
    entry: str
    is_fix: bool
    program: Path
    function: str
    units: int | None

    @property
    def environment(self) -> str:
        return self.program.parent.name


def find_proofs() -> Iterator[Proof]:
    for program in sorted(FOLDER.glob("*/*.py")):
        statements = ast.parse(program.read_text()).body
        units = _units(statements)
        for each in statements:
            is_function = isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef)
            if is_function and (name := _NAME.fullmatch(each.name)):
                entry = name["entry"].replace("_", "-")
                yield Proof(entry, name["role"] == "fix", program, each.name, units)


def _units(statements: list[ast.stmt]) -> int | None:
    for each in statements:
        if isinstance(each, ast.Assign) and ast.unparse(each.targets[0]) == "UNITS":
            return ast.literal_eval(each.value)
    return None


def select_proofs(names: list[str]) -> list[Proof]:
    """Return the proofs of these entries and environments, or all of them if none is named."""
    proofs = list(find_proofs())
    known = {name for each in proofs for name in (each.entry, each.environment)}
    if unknown := set(names) - known:
        raise SystemExit(f"No entry or environment is named {', '.join(sorted(unknown))}.")
    return [each for each in proofs if not names or {each.entry, each.environment} & set(names)]


if __name__ == "__main__":
    import sys

    print(*sorted({each.environment for each in select_proofs(sys.argv[1:])}))

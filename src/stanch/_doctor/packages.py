"""Find installed packages whose versions do not fit together. None of them is imported."""

import json
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from .._model.errors import StanchError
from .._model.health import Result, Status

_SHOWN = 10
# Prints the import path, and the values that the markers of requirements compare with.
_DESCRIBE = """
import sys
sys.path[:] = filter(None, sys.path)  # as -P does, which an older Python lacks
import json, platform
markers = {
    "python_version": "%d.%d" % sys.version_info[:2],
    "python_full_version": platform.python_version().rstrip("+"),
    "platform_python_implementation": platform.python_implementation(),
    "implementation_name": platform.python_implementation().lower(),
}
if markers["implementation_name"] == "cpython":
    markers["implementation_version"] = markers["python_full_version"]
print("\\nstanch:" + json.dumps([sys.path, markers]))
"""


@dataclass(frozen=True)
class _Package:
    name: str
    version: str
    requires: list[str]


def check_packages(python: str) -> Result:
    installed: dict[str, _Package] = {}
    conflicts = []
    import_path, markers = _describe(python)
    for folder in import_path:
        here: dict[str, _Package] = {}
        for package in _packages_in(folder):
            key = canonicalize_name(package.name)
            other = here.setdefault(key, package)
            if other.version != package.version and key not in installed:
                versions = f"{other.version} and {package.version}"
                conflicts.append(f"{package.name} is installed twice in one folder, as {versions}.")
        installed = here | installed  # An earlier folder on sys.path hides a later one.
    missing = []
    for package in installed.values():
        for wanted in _requirements(package, markers):
            needs = f"{package.name} {package.version} needs {wanted.name}{wanted.specifier}"
            found = installed.get(canonicalize_name(wanted.name))
            if found is None:
                missing.append(f"{needs}, which is not installed.")
            elif not _satisfies(found.version, wanted):
                conflicts.append(f"{needs}, but {found.version} is installed.")

    conflicts, missing = sorted(set(conflicts)), sorted(set(missing))
    details = {"installed": len(installed), "conflicts": conflicts, "missing": missing}
    problems = conflicts + missing
    if not problems:
        return Result(Status.OK, f"The {len(installed)} packages fit together.", details=details)
    more = [f"And {len(problems) - _SHOWN} more, which --json lists."] * (len(problems) > _SHOWN)
    return Result(
        Status.FAILED if conflicts else Status.WARNING,
        "\n".join(problems[:_SHOWN] + more),
        "Install everything in one command, into a fresh environment, so that the installer "
        "sees all the requirements.",
        details,
    )


def _describe(python: str) -> tuple[list[str], dict[str, str]]:
    answer = subprocess.run(
        [python, "-c", _DESCRIBE],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=60,
        check=True,
    )
    # Pick out our line, since a .pth file may print too.
    line = answer.stdout.partition(b"\nstanch:")[2].partition(b"\n")[0]
    if not line:
        raise StanchError(f"{python} did not say where its packages are.")
    import_path, markers = json.loads(line)
    return list(dict.fromkeys(import_path)), markers


def _packages_in(folder: str) -> list[_Package]:
    packages = []
    for distribution in metadata.distributions(path=[folder]):
        try:
            fields = distribution.metadata
            if fields and "Name" in fields and "Version" in fields:
                requires = distribution.requires or []
                packages.append(_Package(fields["Name"], fields["Version"], requires))
        except (OSError, ValueError, TypeError):  # An interrupted installer leaves broken metadata.
            continue
    return sorted(packages, key=lambda each: each.version)


def _requirements(package: _Package, markers: dict[str, str]) -> Iterator[Requirement]:
    """Yield the requirements that apply to that Python, without extras, which installers do not record."""
    for text in package.requires:
        try:
            requirement = Requirement(text)
            if requirement.marker is None or requirement.marker.evaluate({**markers, "extra": ""}):
                yield requirement
        except (ValueError, KeyError):
            continue


def _satisfies(version: str, requirement: Requirement) -> bool:
    try:
        return requirement.specifier.contains(Version(version), prereleases=True)
    except InvalidVersion:  # A version that is not standard cannot be compared.
        return True

"""The fixtures of stored formats, and what it means for today's output to keep to one."""

import json
import tarfile
from pathlib import Path

FIXTURES = Path(__file__).parents[1] / "fixtures"


def unpack(name, target):
    """Put the recording of tests/fixtures/NAME.tar.xz into the folder `target`."""
    with tarfile.open(FIXTURES / f"{name}.tar.xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            path = target / Path(member.name).relative_to("recording")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(archive.extractfile(member).read())
    return target


def fields_of(value, path=""):
    """Each field of some JSON, at any depth, with its type. A null may later hold anything."""
    yield path, "any"
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from fields_of(inner, f"{path}.{name}")
    elif isinstance(value, list):
        for inner in value:
            yield from fields_of(inner, f"{path}[]")
    elif value is not None:
        yield path, {int: "number", float: "number", bool: "boolean", str: "text"}[type(value)]


def lost_since(fixture, today):
    """The fields of tests/fixtures/FIXTURE that `today` lacks, or has with another type."""
    return set(fields_of(json.loads((FIXTURES / fixture).read_text()))) - set(fields_of(today))

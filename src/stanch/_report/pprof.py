"""A profile in pprof's format: a gzipped `Profile` message of google/pprof's profile.proto.

A sample is an allocation stack, with values in the `inuse_` columns, a holder's path, with values
in the `holder_` columns, or a stack of the peak, with a value in `peak_space`. So `-sample_index`
chooses the view. The few fields used are encoded here, so that stanch does not pin a version of
protobuf in the user's environment.
"""

import gzip
from collections.abc import Iterable, Iterator

from .._model.profile import Branch, Frame, Profile
from .wording import printable

_COLUMNS = ("inuse_space", "inuse_growth", "holder_space", "holder_growth", "peak_space")
"""Every profile has all of them, since older versions of pprof compare only profiles that agree."""
_USAGE = "-sample_index=holder_space shows who holds it; inuse_growth and holder_growth, what grew."
_PEAK_USAGE = "-sample_index=peak_space shows what made the peak."

# Field numbers of Profile.
_SAMPLE_TYPE, _SAMPLE, _MAPPING, _LOCATION, _FUNCTION, _STRING = 1, 2, 3, 4, 5, 6
_DURATION_NANOS, _COMMENT, _DEFAULT_SAMPLE_TYPE = 10, 13, 14


def render_pprof(profile: Profile, peak: Branch, program: str) -> bytes:
    strings = {"": 0}
    locations: dict[Frame, int] = {}
    functions: dict[tuple[str, str], int] = {}

    def string(text: str) -> int:
        return strings.setdefault(printable(text), len(strings))

    parts = [_nested(_SAMPLE_TYPE, _numbers(string(name), string("bytes"))) for name in _COLUMNS]
    trees = {"inuse": profile.by_stack, "holder": profile.by_holder, "peak": peak}
    for view, top in trees.items():
        for stack, held, grown in _samples(top, (), locations):
            figures = {f"{view}_space": held, f"{view}_growth": grown}
            values = (figures.get(name, 0) for name in _COLUMNS)
            parts.append(_nested(_SAMPLE, _packed(1, stack) + _packed(2, values)))

    # The mapping says that it has functions, files and lines, or pprof would look for a binary.
    parts.append(_nested(_MAPPING, _numbers(1, 0, 0, 0, string(program), 0, 1, 1, 1)))
    for frame, number in locations.items():
        function = functions.setdefault((frame.name, frame.file), len(functions) + 1)
        parts.append(
            _nested(_LOCATION, _numbers(number, 1) + _nested(4, _numbers(function, frame.line)))
        )
    # With a system_name, pprof would take <module> for a C++ template and strip it.
    for (name, file), number in functions.items():
        parts.append(_nested(_FUNCTION, _numbers(number, string(name), 0, string(file))))
    default = next((view for view, top in trees.items() if top.children), "holder")
    parts += [
        _number(_DURATION_NANOS, round(profile.seconds * 1e9)),
        _number(_COMMENT, string(_USAGE)),
        _number(_COMMENT, string(_PEAK_USAGE)) if peak.children else b"",
        _number(_DEFAULT_SAMPLE_TYPE, string(f"{default}_space")),
    ]
    parts += [_nested(_STRING, text.encode()) for text in strings]
    return gzip.compress(b"".join(parts), compresslevel=6, mtime=0)


def _samples(
    branch: Branch, stack: tuple[int, ...], locations: dict[Frame, int]
) -> Iterator[tuple[tuple[int, ...], int, int]]:
    """Yield each stack, leaf first, with its held and grown bytes less those of its children."""
    held, grown = branch.held_bytes, branch.grown_bytes
    for frame, child in branch.children.items():
        number = locations.setdefault(frame, len(locations) + 1)
        yield from _samples(child, (number, *stack), locations)
        held, grown = held - child.held_bytes, grown - child.grown_bytes
    if stack and (held or grown):
        yield stack, held, grown


def _varint(value: int) -> bytes:
    value &= (1 << 64) - 1
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def _number(field: int, value: int) -> bytes:
    return _varint(field << 3) + _varint(value) if value else b""


def _numbers(*values: int) -> bytes:
    """Encode the values as fields 1, 2, 3 and so on. Zero leaves a field unset."""
    return b"".join(_number(field, value) for field, value in enumerate(values, 1))


def _nested(field: int, payload: bytes) -> bytes:
    return _varint(field << 3 | 2) + _varint(len(payload)) + payload


def _packed(field: int, values: Iterable[int]) -> bytes:
    return _nested(field, b"".join(map(_varint, values)))

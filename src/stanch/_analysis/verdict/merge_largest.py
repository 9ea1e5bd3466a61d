"""Add up the largest holders of several processes, so that each name is listed once."""

from collections.abc import Sequence
from dataclasses import replace

from ..._model.report import MOST_LARGEST, LargeHolder


def add_up(by_process: Sequence[Sequence[LargeHolder]]) -> list[LargeHolder]:
    """Where one process lists an object and another its parts, the parts count as the object."""
    names = {each.holder for holders in by_process for each in holders}
    groups: dict[str, list[tuple[int, LargeHolder]]] = {}
    for process, holders in enumerate(by_process):
        for each in holders:
            groups.setdefault(_outermost(each.holder, names), []).append((process, each))
    merged = [_one_holder(name, group) for name, group in groups.items()]
    return sorted(merged, key=lambda each: -each.retained_bytes)[:MOST_LARGEST]


def _outermost(name: str, names: set[str]) -> str:
    if name.startswith("shared by "):
        return name
    above = (name[:end] for end, letter in enumerate(name) if letter in ".[")
    return next((each for each in above if each in names), name)


def _one_holder(name: str, group: list[tuple[int, LargeHolder]]) -> LargeHolder:
    holders = [each for _, each in group]
    return replace(
        max((each for each in holders if each.holder == name), key=lambda it: it.retained_bytes),
        retained_bytes=sum(each.retained_bytes for each in holders),
        objects=sum(each.objects for each in holders),
        native_bytes=sum(each.native_bytes for each in holders),
        processes=len({process for process, _ in group}),
    )

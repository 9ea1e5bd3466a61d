"""Look a finding up in the table of well-known holders."""

from ..._model.checkpoint import Shape
from ..knowledge import known_entries

OPEN_STORE = ' Open the store once, with store = stanch.open_store("agent.db").'


def known_advice(
    holders: list[str], owners: list[Shape], piling_up: list[Shape], table: str = "advice"
) -> str | None:
    """Return the text of the first entry of known_holders.toml whose conditions all hold."""
    names = {
        "holder": holders,
        "owner": [f"{shape.module}.{shape.name}" for shape in owners],
        "holds": [f"{shape.module}.{shape.name}" for shape in piling_up],
    }
    for entry in known_entries(table):
        if entry.matches(names):
            return entry.text + OPEN_STORE if entry.uses_store else entry.text
    return None

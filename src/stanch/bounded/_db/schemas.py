"""Keep a store in PostgreSQL within one schema, so that tenants of one database stay apart.

PostgreSQL looks for a table in every schema of the search path, and skips a schema that is missing.
Either would lead a tenant to another store's tables. So the schema is chosen once, and every
statement names it. The connection's own search path is left as it is.
"""

import logging
import re
from dataclasses import dataclass

from .._errors import StoreError
from .postgres_sources import Raw, cursor_of

_SEARCH_PATH = r"""
    SELECT current_setting('search_path'), current_user::text, current_schemas(false)::text[], ARRAY(
        SELECT DISTINCT schemaname::text FROM pg_tables
        WHERE tablename LIKE 'stanch\_%' AND schemaname = ANY (current_schemas(false)))
"""
_PATH_ENTRY = re.compile(r'"((?:[^"]|"")*)"|([^,\s]+)')
_LONGEST_NAME_BYTES = 63
# Matches our tables' names. It skips the name of a new index, which must not be qualified.
_TABLE = re.compile(r"(?<!INDEX )(?<!['\w])stanch_\w+")


@dataclass(frozen=True)
class Schema:
    name: str

    def qualify(self, sql: str) -> str:
        """Return `sql` with this schema in front of each of stanch's tables."""
        prefix = '"' + self.name.replace('"', '""') + '".'
        return _TABLE.sub(lambda table: prefix + table[0], sql)


def choose_schema(raw: Raw, store: str) -> Schema:
    """Return the first schema of the search path, and warn if a later one has stanch tables."""
    [(path, role, usable, with_tables)] = cursor_of(raw).execute(_SEARCH_PATH, prepare=False)
    name = _first_schema(path, role, usable)
    others = [each for each in usable if each in with_tables and each != name]
    if name not in usable:
        cause = f'the schema "{name}", which is missing' if name else "no schema that is there"
        raise StoreError(
            f"The search path of the store {store} starts with {cause} or is closed to the role "
            f'"{role}". Create the schema and grant the role USAGE and CREATE on it, or correct '
            "the search path." + (f" {_describe_other_stores(others)}" if others else "")
        )
    if others:
        logging.getLogger("stanch").warning(
            'The store %s is in the schema "%s", and reads no other. %s If the stores are meant '
            'to be separate, end this warning by leaving only "%s" in the search path.',
            *(store, name, _describe_other_stores(others), name),
        )
    return Schema(name)


def _first_schema(path: str, role: str, usable: list[str]) -> str:
    """Return the first schema named in `path`. `$user` counts only if the role has a schema."""
    for quoted, bare in _PATH_ENTRY.findall(path):
        # PostgreSQL folds only ASCII letters, and cuts long names short.
        spelled = quoted.replace('""', '"').encode() or bare.encode().lower()
        name: str = spelled[:_LONGEST_NAME_BYTES].decode(errors="ignore")
        if name == "$user":
            if role in usable:
                return role
        elif not name.startswith("pg_"):
            return name
    return ""


def _describe_other_stores(schemas: list[str]) -> str:
    names = " and ".join(f'"{each}"' for each in schemas)
    return (
        f"There are stanch tables later in the search path, in {names}, where an earlier version "
        "of stanch may have put this address's data. Nothing there has been changed. To go on with "
        f'that data, put "{schemas[0]}" first in the search path.'
    )

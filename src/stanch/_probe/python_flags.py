"""Read Python's own arguments."""

_FLAGS = "bBdEiIOPqRsStuvx"


def read_command_line(arguments: list[str]) -> tuple[str, str]:
    """The one-letter flags, and the script or module if there is one. The rest may hold secrets."""
    flags, words = "", iter(arguments)
    for word in words:
        if word == "--" or not word.startswith("-"):
            return flags, next(words, "") if word == "--" else word
        letters = "" if word.startswith("--") else word[1:]
        rest = letters.lstrip(_FLAGS)
        flags += letters.removesuffix(rest)
        if rest[:1] == "c" or word == "-":
            break
        takes_value = rest[:1] in ("W", "X", "m") or word == "--check-hash-based-pycs"
        value = (rest[1:] or next(words, "")) if takes_value else ""
        if rest[:1] == "m":
            return flags, value
    return flags, ""

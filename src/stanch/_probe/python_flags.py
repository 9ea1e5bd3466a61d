"""Parse the arguments of the `python` command. Nothing else in stanch does."""

_FLAGS_WITHOUT_VALUE = "bBdEiIOPqRsStuvx"


class PythonCommand:
    """What `python ARGUMENTS` runs. The program's own arguments are ignored: they may be secrets."""

    def __init__(self, arguments: list[str]) -> None:
        self.flags = ""  # the one-letter flags, such as "uB"
        self.program = ""  # the script, or the module after -m
        self.code = ""  # the source after -c
        words = iter(arguments)
        for word in words:
            if word in ("-", "--") or not word.startswith("-"):
                self.program = next(words, "") if word == "--" else word.removeprefix("-")
                return
            letters = "" if word.startswith("--") else word[1:]
            rest = letters.lstrip(_FLAGS_WITHOUT_VALUE)
            self.flags += letters.removesuffix(rest)
            option = rest[:1]
            takes_value = option in ("c", "m", "W", "X") or word == "--check-hash-based-pycs"
            value = (rest[1:] or next(words, "")) if takes_value else ""
            if option in ("c", "m"):
                self.program, self.code = (value, "") if option == "m" else ("", value)
                return

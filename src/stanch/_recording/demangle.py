"""Turn a symbol into the qualified name of its function, without parameters or template arguments.

C++ symbols, and those of Rust that are written like them, are demangled by the machine's libstdc++.
Without that library, or where its answer cannot be shortened, the symbol stays as it is.
"""

import re
from collections.abc import Callable
from functools import cache

# A compiler's copies and pieces of a function end in .cold, .isra.0 and the like. `@` starts a version.
_SUFFIX = re.compile(
    r"(@|\.(cold|part|isra|constprop|lto_priv|localalias|llvm|__uniq|_omp_fn|\d+)\b).*", re.DOTALL
)
_OPERATOR = re.compile(
    r"\boperator(\(\)|\[\]|->\*?|<=>|<<=?|>>=?|[-+*/%^&|~!=<>,]{1,2}| (new|delete)(\[\])?| (?=\w))"
)
_NOISE = re.compile(r"\(anonymous namespace\)::|\[abi:\w+\]")
_INNERMOST_BRACKETS = re.compile(r" ?<[^<>()]*>|\([^()]*\)")
_QUALIFIERS = re.compile(r"( const| volatile| &&?)+(?=::|$)")
_RUST_HASH = re.compile(r"::h[0-9a-f]{16}$")
_RUST_ESCAPE = re.compile(r"\$(u[0-7][0-9a-f]|[A-Z]{1,2})\$")
_RUST_SIGNS = {"LT": "<", "GT": ">", "LP": "(", "RP": ")", "RF": "&", "BP": "*", "C": ","}


def readable_name(symbol: str) -> str:
    symbol = _SUFFIX.sub("", symbol) or symbol
    demangle = _load_demangler() if symbol.startswith("_Z") else None
    full = demangle(symbol) if demangle else None
    if full is None:
        return symbol
    return _rust_path(full) if _RUST_HASH.search(full) else _qualified_name(full) or symbol


def _qualified_name(signature: str) -> str | None:
    # The signs and spaces in an operator's name are set aside, so that they are not taken for syntax.
    operators: list[str] = []

    def set_aside(match: re.Match[str]) -> str:
        operators.append(match[0])
        return f"@{len(operators) - 1}@"

    text, removed = _OPERATOR.sub(set_aside, _NOISE.sub("", signature)), 1
    while removed:
        text, removed = _INNERMOST_BRACKETS.subn("", text)
    if re.search(r"[<>()]", text):
        return None
    # What comes before the last space is the return type of a template.
    name = _QUALIFIERS.sub("", text).rpartition(" ")[2]
    if not re.match(r"[\w@]", name):
        return None
    return re.sub(r"@(\d+)@", lambda match: operators[int(match[1])], name)


def _rust_path(full: str) -> str:
    def unescape(match: re.Match[str]) -> str:
        code = match[1]
        return chr(int(code[1:], 16)) if code[0] == "u" else _RUST_SIGNS.get(code, match[0])

    path = re.sub(r"(^|::)_\$", r"\1$", _RUST_HASH.sub("", full))
    return _RUST_ESCAPE.sub(unescape, path).replace("..", "::")


@cache
def _load_demangler() -> Callable[[str], str | None] | None:
    try:
        import ctypes

        cxa_demangle, free = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"], ctypes.CDLL(None).free
    except (ImportError, OSError, AttributeError):
        return None
    cxa_demangle.restype, free.restype = ctypes.c_void_p, None

    def demangle(symbol: str) -> str | None:
        text = cxa_demangle(symbol.encode(), None, None, ctypes.byref(ctypes.c_int()))
        if not text:
            return None
        try:
            return ctypes.string_at(text).decode(errors="replace")
        finally:
            free(ctypes.c_void_p(text))

    return demangle

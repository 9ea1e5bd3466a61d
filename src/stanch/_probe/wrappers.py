"""Put code around a Python function without replacing the function.

Only `__code__` changes, to code that has the same parameters, names, flags and place in the source.
So the function keeps its identity, defaults, attributes and pickling, and references that were taken
earlier reach the wrapper too. What still shows is the bytecode, and one more frame during a call.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FunctionType

_HAS_STAR, _HAS_DOUBLE_STAR = 0x4, 0x8
_IS_GENERATOR, _IS_COROUTINE, _IS_ASYNC_GENERATOR = 0x20, 0x80, 0x200

# The wrapper has the original's globals and locals, so it can have no variable of its own. It reaches
# the probe through a constant instead: `wrapper_code` swaps this string for the wrapper object.
# In the template, `if False` makes the wrapper close over the same variables as the original.
_PLACEHOLDER = "<stanch>"
_TEMPLATE = """
def outer({free}):
    {prefix}def wrapper({parameters}):
        {doc!r}
        if False:
            [{free}]
        with {placeholder!r}.begin({positional}):
            return ({delegate}{placeholder!r}.original({arguments}))
"""


def copy_function(function: "FunctionType") -> "FunctionType":
    """Copy `function` without its defaults, which are not needed: the wrapper passes every argument."""
    copy = type(function)(function.__code__, function.__globals__, closure=function.__closure__)
    copy.__name__, copy.__qualname__ = function.__name__, function.__qualname__
    return copy


def wrapper_code(function: "FunctionType", wrapper: object) -> "CodeType":
    """Make code that calls `wrapper.original` inside `with wrapper.begin(*positional_arguments)`."""
    code = function.__code__
    if code.co_flags & _IS_ASYNC_GENERATOR:
        raise TypeError(f"{function.__qualname__} is an async generator, which cannot delegate")
    source = _source(code, function.__doc__ if type(function.__doc__) is str else "")
    made = _inner_code(_inner_code(compile(source, code.co_filename, "exec", dont_inherit=True)))
    return made.replace(
        co_consts=tuple(wrapper if each == _PLACEHOLDER else each for each in made.co_consts),
        co_name=code.co_name,
        co_qualname=code.co_qualname,
        co_flags=code.co_flags,
        co_varnames=code.co_varnames,
        co_nlocals=code.co_nlocals,
        co_firstlineno=code.co_firstlineno,
        co_linetable=_all_on_first_line(len(made.co_code) // 2),
    )


def _source(code: "CodeType", doc: str) -> str:
    names = iter(code.co_varnames)
    plain = [next(names) for _ in range(code.co_argcount)]
    keywords = [next(names) for _ in range(code.co_kwonlyargcount)]
    star = ["*" + next(names)] if code.co_flags & _HAS_STAR else []
    double_star = ["**" + next(names)] if code.co_flags & _HAS_DOUBLE_STAR else []
    parameters = [*plain, *(star or (["*"] if keywords else [])), *keywords, *double_star]
    if code.co_posonlyargcount:
        parameters.insert(code.co_posonlyargcount, "/")
    is_coroutine, is_generator = code.co_flags & _IS_COROUTINE, code.co_flags & _IS_GENERATOR
    return _TEMPLATE.format(
        placeholder=_PLACEHOLDER,
        doc=doc,
        free=", ".join(code.co_freevars),
        prefix="async " if is_coroutine else "",
        delegate="await " if is_coroutine else "yield from " if is_generator else "",
        parameters=", ".join(parameters),
        positional=", ".join([*plain, *star]),
        arguments=", ".join([*plain, *star, *(f"{key}={key}" for key in keywords), *double_star]),
    )


def _inner_code(code: "CodeType") -> "CodeType":
    return next(each for each in code.co_consts if type(each) is type(code))


def _all_on_first_line(instructions: int) -> bytes:
    """Make a location table. Each entry means: one instruction, no columns, and the same line."""
    return b"\xe8\x00" * instructions

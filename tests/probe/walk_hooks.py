"""Run under `stanch run`: describe the target of every hook as it is, and again without the hook.

Prints both descriptions as JSON. Only "inside", which is what a hook changes, may differ.
"""

import importlib
import importlib.util
import inspect
import json
import os
import pickle
import sys
import types
from unittest import mock


def find(place):
    """The module, any class, and the target. Nothing is bound, so identities can be compared."""
    module, _, path = place.partition(":")
    chain = [importlib.import_module(module)]
    for name in path.split("."):
        chain.append(inspect.getattr_static(chain[-1], name))
    return chain


def attempt(function, *arguments):
    try:
        return repr(function(*arguments))
    except (ValueError, TypeError, OSError, pickle.PicklingError) as error:
        return repr(error)


def describe_callable(target):
    questions = [
        *(repr, dir, inspect.signature, inspect.getfullargspec, inspect.getdoc),
        *(inspect.getfile, inspect.getsourcelines, pickle.dumps),
        *(inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction),
    ]
    return {
        **{question.__name__: attempt(question, target) for question in questions},
        "names": [target.__module__, target.__name__, target.__qualname__],
        "unpickles": attempt(lambda: pickle.loads(pickle.dumps(target)) is target),
    }


def describe_function(target):
    fields = "name qualname filename firstlineno flags varnames freevars argcount".split()  # noqa: SIM905
    code = target.__code__
    assert len(list(code.co_positions())) == len(code.co_code) // 2, target
    return {
        **describe_callable(target),
        **{field: getattr(code, f"co_{field}") for field in fields},
        "state": repr([vars(target), target.__defaults__, target.__kwdefaults__]),
        "inside": code.co_code.hex(),
    }


def describe_builtin(target):
    return {
        **describe_callable(target),
        "wrong call": attempt(target),
        "supports_fd": target in os.supports_fd,
        "inside": hash(target),
    }


def describe_signal(target):
    return {"inside": len(target.receivers)}


def describe(place):
    chain = find(place)
    target = chain[-1]
    # A new kind of target is a KeyError here, until it has a description of its own.
    describers = {
        "function": describe_function,
        "builtin_function_or_method": describe_builtin,
        "Signal": describe_signal,
    }
    return {
        **describers[type(target).__name__](target),
        "identities": [id(each) for each in chain],
        "neighbours": [
            sorted(vars(each)) for each in chain[:-1] if type(each) is not types.ModuleType
        ],
    }


def main():
    if not importlib.util.find_spec(
        "zttp"
    ):  # an optional parser, which two of uvicorn's modules import
        sys.modules["zttp"] = mock.MagicMock()
    hooks = sys.modules["_stanch._probe.hooks"]
    places = [hook.place for each in hooks.HOOKS.values() for hook in each]
    places.remove("mcp.server.lowlevel.server:Server._handle_request")  # only version 1 has it
    for place in places:
        find(place)
    hooked = {place: describe(place) for place in places}
    hooks.remove_all()
    print(json.dumps({place: [hooked[place], describe(place)] for place in places}))


if __name__ == "__main__":
    main()

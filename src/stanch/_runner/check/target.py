"""Read a TARGET, and explain what went wrong with one."""

import os
from dataclasses import dataclass

from ..._model.errors import StanchError, UsageError
from ..launch.suggestions import closest_name, suggest_file

_FORMS = "Write it as file.py:function or package.module:function."


@dataclass(frozen=True)
class Target:
    location: str
    function: str
    is_file: bool

    def __str__(self) -> str:
        return f"{self.location}:{self.function}"


class TargetError(StanchError):
    """The target failed. `detail` is its exception's message, or its last output.

    That text may hold private values, so it is shown on the terminal and left out of reports.
    """

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.detail = detail


def parse_target(text: str) -> Target:
    location, _, function = text.strip().rpartition(":")
    location, function = location.strip().removesuffix(":"), function.strip().removesuffix("()")
    if not location or not function:
        example = (
            f"{text.strip().rstrip(':')}:step"
            if not text.strip().startswith(":")
            else "bot.py:step"
        )
        raise UsageError(f"The target {text!r} must name a function too, as in {example}.")
    if not all(part.isidentifier() for part in function.split(".")):
        raise UsageError(f"{function!r} is not a function's name. {_FORMS}")
    is_module = all(part.isidentifier() for part in location.split("."))
    if is_module and not location.lower().endswith(".py") and not os.path.isfile(location):
        return Target(location, function, is_file=False)
    path = os.path.expanduser(location)
    if not os.path.isfile(path):
        raise UsageError(f"There is no file {location}.{suggest_file(path) or ' ' + _FORMS}")
    return Target(path, function, is_file=True)


def explain(target: Target, fields: list[str], call: int) -> StanchError | None:
    """Turn the message that _probe/check/check_loop.py left into an error, or return None if none."""
    match fields:
        case ["no module", name]:
            return UsageError(
                f"There is no module {name} here. Run from the project's folder, or choose its "
                "environment with --python."
            )
        case ["no function", name, names]:
            close = closest_name(name, names.split())
            hint = (
                f"It has: {', '.join(names.split()[:8])}."
                if names
                else "Add one that serves a request."
            )
            return UsageError(
                f"{target.location} has no {name}. {f'Did you mean {close}?' if close else hint}"
            )
        case ["not callable", kind]:
            return UsageError(f"{target} is of type {kind}, and cannot be called. Name a function.")
        case ["needs arguments", problem]:
            return UsageError(
                f"{target} must be callable without arguments, but {problem}. "
                "Write a small function that calls it with a sample request, and name that."
            )
        case ["exited", stage, code, file, line]:
            status = code if code.lstrip("-").isdigit() else "a message"
            advice = (
                'Put the code that runs it as a script under `if __name__ == "__main__":`.'
                if stage == "import"
                else "It must return; to watch a whole script, use stanch run."
            )
            message = f"{_during(target, stage, call)} called sys.exit({status}){_at(file, line)}. {advice}"
            return TargetError(message, "" if status == code else code)
        case ["raised", stage, kind, text, file, line]:
            advice = "Fix that, or catch errors that are expected inside the function."
            if stage == "import":
                is_missing = kind == "ModuleNotFoundError"
                advice = (
                    "Install it, or choose its environment with --python."
                    if is_missing
                    else "Fix that first."
                )
            message = f"{_during(target, stage, call)} raised {kind}{_at(file, line)}. {advice}"
            return TargetError(message, f"{kind}: {text}" if text else "")
    return None


def _during(target: Target, stage: str, call: int) -> str:
    return f"Importing {target.location}" if stage == "import" else f"Call {call:,} of {target}"


def _at(file: str, line: str) -> str:
    return f" at {file.removeprefix(os.path.join(os.getcwd(), ''))}:{line}" if file else ""

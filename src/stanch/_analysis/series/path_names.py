"""Write paths and shapes the way the user would in their code."""

import hashlib
import sys
from pathlib import PurePath

from ..._model.checkpoint import Edge, Family, Root, Shape, Step
from .timeline import Path

_LONGEST_PATH = 160
_MAIN = ("__main__", "__mp_main__")  # a child of multiprocessing has the second name
UNKNOWN_SCRIPT = ("process ", "core file ")  # how a program is called if its script is not known
_PREFIXES = {
    Family.CLASS: "class ",
    Family.FUNCTION: "function ",
    Family.METHOD: "bound method ",
    Family.FRAME: "frame of ",
}


def name_shape(shape: Shape) -> str:
    name = shape.name.rpartition("<locals>.")[2]
    if name == "*":
        return "classes of many names" if shape.family is Family.CLASS else "objects of many types"
    if shape.family is Family.MODULE:
        return "module"
    if shape.family is Family.WEAKREF and name == "ReferenceType":
        return "weakref"
    if shape.family is Family.TENSOR_WITH_GRAPH:
        return f"{name} with its autograd graph"
    return _PREFIXES.get(shape.family, "") + name


def with_article(noun: str) -> str:
    return (
        f"{'an' if noun[:1].lower() in 'aeiou' or noun.lower().startswith('lru') else 'a'} {noun}"
    )


def name_step(step: Step) -> str:
    match step.edge:
        case Edge.ATTRIBUTE:
            return f".{step.name or '*'}"
        case Edge.ITEM:
            return "[*]"
        case Edge.KEY:
            return ".keys()[*]"
        case Edge.NAMED_ITEM:
            return f"['{step.name}']"
        case Edge.LOCAL:
            return f".<locals>.{step.name}"
        case Edge.CLOSURE:
            return f".<closure>.{step.name}"
        case Edge.CONTEXT_VARIABLE:
            return f".<contextvar {step.name or '*'}>"
        case _:
            return f".<{name_shape(step.shape)}>"


class PathNamer:
    """Names paths, writing the name of `program` in place of `__main__`."""

    def __init__(self, program: str) -> None:
        location = program.rpartition(":")[0] or program
        is_file = location.endswith(".py") or "/" in location
        self._main = PurePath(location).stem if is_file else location
        if program.startswith(UNKNOWN_SCRIPT):
            self._main = _MAIN[0]

    def module(self, shape: Shape) -> str:
        return self._main if shape.module in _MAIN else shape.module

    def qualified(self, shape: Shape) -> str:
        return ".".join(filter(None, [self.module(shape), shape.name]))

    def path(self, path: Path) -> str:
        root, *rest = path.lineage
        if not rest:
            return (
                "sys.modules" if root.step.name == Root.MODULES else "buffers that no object owns"
            )
        # A container that a C type keeps privately has no name, so name the path after its owner.
        while (
            len(rest) > 2
            and rest[-1].step.edge is Edge.UNNAMED
            and rest[-1].shape.family is Family.CONTAINER
        ):
            rest.pop()
        head = self._head(root.step.name, rest[0].step)
        steps = [name_step(each.step) for each in rest[1:]]
        # Every logger refers to all the others, so the path by which one was reached is arbitrary.
        for index, each in enumerate(rest[:-2]):
            if each.step.name == "loggerDict" and rest[index + 1].shape.module == "logging":
                head, steps = "logging.getLogger(*)", [name_step(e.step) for e in rest[index + 2 :]]
        if len(head) + sum(map(len, steps)) > _LONGEST_PATH and len(steps) > 6:
            steps[2:-4] = [".…"]
        return head + "".join(steps)

    def _head(self, root: str, step: Step) -> str:
        match root:
            case Root.MODULES:
                is_module = step.shape.family is Family.MODULE
                return self.module(step.shape) if is_module else f"sys.modules{name_step(step)}"
            case Root.FRAMES:
                return self.qualified(step.shape)
            case Root.LOOPS:
                return "<event loop>"
            case Root.CONTEXTVARS:
                return name_step(step)[1:]
            case Root.THREADS:
                is_named = step.shape.is_user and step.shape.name != "<module>"
                return f"<thread running {step.shape.name}>" if is_named else "<thread>"
            case Root.INTERPRETER:
                return step.name
            case _:
                return f"<{name_shape(step.shape)} held from C>"


def fingerprint(identity: str) -> str:
    return hashlib.sha256(identity.encode("utf-8", "surrogatepass")).hexdigest()[:8]


def package_of_module(module: str) -> str | None:
    """Return the third-party package that a module belongs to, if any."""
    top = module.partition(".")[0]
    return top if top and top not in sys.stdlib_module_names and top not in _MAIN else None


def package_of_file(file: str) -> str | None:
    _, marker, inside = file.rpartition("-packages/")
    return inside.partition("/")[0].partition(".")[0] if marker else None

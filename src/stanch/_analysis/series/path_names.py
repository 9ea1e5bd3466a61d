"""Write paths and shapes the way the user would in their code."""

import hashlib
import sys
from pathlib import PurePath

from ..._model.checkpoint import Checkpoint, Edge, Family, Root, Shape, Step
from .timeline import Path

_LONGEST_PATH = 160
_LONGEST_FROM_OWNER = 5
_MACHINERY = ("_asyncio", "asyncio", "concurrent", "sched", "threading")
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
    return f"{'an' if noun.lower().startswith((*'aeiou', 'lru', 'nd')) else 'a'} {noun}"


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


def owner_behind_plumbing(path: Path) -> Path | None:
    """Return the object that owns a container, if threads, tasks or the like lead to that object.

    Such a way is an accident of the moment, and means nothing to the object's maintainer. The user's
    nearest object is preferred to a library's.
    """
    lineage = path.lineage
    plumbing = [index for index, each in enumerate(lineage) if _is_plumbing(each)]
    behind = lineage[plumbing[-1] : -1][-_LONGEST_FROM_OWNER:] if plumbing else []
    owners = [
        each
        for each in reversed(behind)
        if (each.shape.is_instance or each.shape.family is Family.THREAD)
        and each.shape.name != "*"
        and not (each.root == Root.LOOPS and len(each.lineage) == 2)
    ]
    users = (each for each in owners if each.shape.is_user)
    librarys = (each for each in owners if package_of_module(each.shape.module))
    return next(users, None) or next(librarys, None)


def is_executors_queue(path: Path) -> bool:
    """Whether this is a thread pool's queue, reached through a worker that knows the pool only weakly."""
    has_queue = any(each.shape.name == "SimpleQueue" for each in path.lineage[-2:])
    return has_queue and path.lineage[1].shape.module == "concurrent.futures.thread"


def is_context(shape: Shape) -> bool:
    return (shape.module, shape.name) == ("_contextvars", "Context")


def _is_plumbing(path: Path) -> bool:
    shape, depth = path.shape, len(path.lineage)
    if depth == 1:
        return path.root in (Root.CONTEXTVARS, Root.INTERPRETER, Root.LOOPS, Root.THREADS)
    if shape.is_user:
        return False
    is_machinery = shape.module.partition(".")[0] in _MACHINERY and shape.family is not Family.QUEUE
    return is_machinery or (shape.module, shape.name) == ("functools", "partial")


def _without_private_containers(paths: list[Path]) -> list[Path]:
    """A container that a C type keeps privately has no name, so the path is named after its owner."""
    paths = list(paths)
    while (
        len(paths) > 2
        and paths[-1].step.edge is Edge.UNNAMED
        and paths[-1].shape.family is Family.CONTAINER
    ):
        paths.pop()
    return paths


def running_program(program: str, checkpoint: Checkpoint) -> str:
    """Return the user's script if `program` only runs it, as coverage and pdb do, or else `program`."""
    script = checkpoint.script
    if script in (None, "__main__.py") or ":" in program or program.startswith(UNKNOWN_SCRIPT):
        return program
    is_named = f".{_main_name(program)}".endswith(f".{PurePath(script or '').stem}")
    return program if is_named else script or program


def _main_name(program: str) -> str:
    location = program.rpartition(":")[0] or program
    return PurePath(location).stem if location.endswith(".py") or "/" in location else location


class PathNamer:
    """Names paths, writing the name of `program` in place of `__main__`."""

    def __init__(self, program: str) -> None:
        self._main = _MAIN[0] if program.startswith(UNKNOWN_SCRIPT) else _main_name(program)

    def module(self, shape: Shape) -> str:
        return self._main if shape.module in _MAIN else shape.module

    def qualified(self, shape: Shape) -> str:
        return ".".join(filter(None, [self.module(shape), shape.name]))

    def path(self, path: Path) -> str:
        """Name the path from its root or, if it runs through plumbing, from the object behind that."""
        if owner := owner_behind_plumbing(path):
            steps = _without_private_containers(path.lineage[len(owner.lineage) - 1 :])[1:]
            return f"<{name_shape(owner.shape)}>" + "".join(name_step(each.step) for each in steps)
        if is_executors_queue(path):
            return "<ThreadPoolExecutor>._work_queue"
        # A task's context is reached through whichever timer or callback the task waits for just then.
        if path.root == Root.LOOPS and is_context(path.shape):
            return "<Context of a task>"
        return self.whole_path(path)

    def whole_path(self, path: Path) -> str:
        root, *rest = path.lineage
        if not rest:
            return (
                "sys.modules" if root.step.name == Root.MODULES else "buffers that no object owns"
            )
        rest = _without_private_containers(rest)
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
                return f"<contextvar {step.name or '*'}>"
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

"""Find and import the function that `stanch check` was given."""

import os
import sys
from _frozen_importlib import module_from_spec
from _frozen_importlib_external import PathFinder, SourceFileLoader, spec_from_file_location


class Unusable(Exception):
    """The target names nothing that can be called. Its arguments are a reason and details."""


def prepare(location: str, is_file: bool) -> tuple[str, str]:
    """Set sys.path as Python would for this target. Return the module's name, and its file or folder."""
    if not is_file:
        sys.path.insert(0, os.getcwd())
        spec = PathFinder.find_spec(location.partition(".")[0])
        if spec is None:
            return location, ""
        folders = list(spec.submodule_search_locations or [])
        return location, folders[0] + os.sep if folders else spec.origin or ""
    path = os.path.abspath(location)
    folder, name = os.path.dirname(path), os.path.splitext(os.path.basename(path))[0]
    sys.path.insert(0, folder)
    # A file inside a package is imported as part of it, so that its relative imports work.
    while _is_package(folder) and name.rpartition(".")[2].isidentifier():
        folder, package = os.path.split(folder)
        name = f"{package}.{name}".removesuffix(".__init__")
    if folder != sys.path[0]:
        sys.path[:1] = [folder]
        sys.path.append(os.path.dirname(path))
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    return name, path


def _is_package(folder: str) -> bool:
    has_init = os.path.isfile(os.path.join(folder, "__init__.py"))
    return has_init and os.path.basename(folder).isidentifier()


def import_target(name: str, path: str | None) -> object:
    """Import the module `name`. If `path` is a file outside any package, load it from there."""
    if path is not None and not _is_package(os.path.dirname(path)):
        name = name.replace(".", "_") + ("_" if name in sys.modules else "")
        spec = spec_from_file_location(name, path, loader=SourceFileLoader(name, path))
        assert spec is not None
        assert spec.loader is not None
        module = sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(module)
        sys.modules[name] = sys.modules.pop(name, module)  # an import also moves it to the end
        return module
    try:
        __import__(name)
    except ModuleNotFoundError as error:
        if error.name and f"{name}.".startswith(f"{error.name}."):
            raise Unusable("no module", error.name) from None
        raise
    return sys.modules[name]


def find_function(module: object, dotted_name: str) -> object:
    found = module
    for part in dotted_name.split("."):
        try:
            found = getattr(found, part)
        except AttributeError:
            raise Unusable("no function", part, " ".join(_function_names(found))) from None
    if not callable(found):
        raise Unusable("not callable", type(found).__name__)
    return found


def _function_names(owner: object) -> list[str]:
    if type(owner) is not type(sys):
        return [name for name in dir(type(owner)) if not name.startswith("_")][:40]
    namespace = vars(owner)
    return [
        name
        for name, value in namespace.items()
        if type(value) is type(find_function) and value.__globals__ is namespace
    ][:40]

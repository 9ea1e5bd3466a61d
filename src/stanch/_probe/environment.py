"""The variables that make a new Python load the probe. boot/sitecustomize.py undoes them."""

import os

PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
BOOT_FOLDER = os.path.join(PACKAGE, "_probe", "boot")
BOOT_SCRIPT = os.path.join(BOOT_FOLDER, "sitecustomize.py")
HELPER_SCRIPT = os.path.join(PACKAGE, "_helpers", "bootstrap.py")


class LauncherAddress:
    """The launcher's abstract socket, and what else a new Python must know to load the probe."""

    def __init__(self, address: str, shim: str = "", origin: str = "", program: str = "") -> None:
        self.address = address
        self.shim = shim  # the path of the library to preload, if there is one
        self.origin = origin  # "spawned" if a watched Python started this process
        self.program = program  # the main script or module, which a worker inherits from its parent

    def added_to(
        self, environment: dict[str, str], origin: str = "", program: str = ""
    ) -> dict[str, str]:
        """Return a copy of `environment` under which a new Python connects to this launcher."""
        extended = with_shim(environment, self.shim)
        _extend(extended, "PYTHONPATH", BOOT_FOLDER, environment.get("PYTHONPATH", ""))
        extended["STANCH_WATCH"] = "\n".join([self.address, self.shim, origin, program])
        return extended


def with_shim(environment: dict[str, str], shim: str) -> dict[str, str]:
    extended = dict(environment)
    if shim:  # It goes last, so that the user's own allocator or sanitizer stays in charge.
        _extend(extended, "LD_PRELOAD", environment.get("LD_PRELOAD", ""), shim)
    return extended


def _extend(environment: dict[str, str], name: str, *parts: str) -> None:
    """Set the variable `name` to `parts`, and record the added part so that it can be removed.

    The record is in STANCH_`name`. It begins with "+" if `name` was set before, or else with "-".
    """
    original = environment.get(name)
    added = next(part for part in parts if part and part != original)
    environment[f"STANCH_{name}"] = ("-" if original is None else "+") + added
    environment[name] = os.pathsep.join(filter(None, parts))

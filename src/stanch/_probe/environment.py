"""The variables that make a new Python load the probe. boot/sitecustomize.py undoes them."""

import os

PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
BOOT_FOLDER = os.path.join(PACKAGE, "_probe", "boot")
HELPER_SCRIPT = os.path.join(PACKAGE, "_helpers", "bootstrap.py")


class LauncherAddress:
    """How a process finds its launcher."""

    def __init__(self, address: str, shim: str = "", origin: str = "", program: str = "") -> None:
        self.address = address
        self.shim = shim
        self.origin = origin  # "spawned" where a watched Python started this one
        self.program = program  # what stands in for __main__, where the arguments do not say

    def added_to(
        self, environment: dict[str, str], origin: str = "", program: str = ""
    ) -> dict[str, str]:
        invited = with_shim(environment, self.shim)
        _extend(invited, "PYTHONPATH", BOOT_FOLDER, environment.get("PYTHONPATH", ""))
        invited["STANCH_WATCH"] = "\n".join([self.address, self.shim, origin, program])
        return invited


def with_shim(environment: dict[str, str], shim: str) -> dict[str, str]:
    extended = dict(environment)
    if shim:  # last, so that an allocator or a sanitizer of the user's stays in charge
        _extend(extended, "LD_PRELOAD", environment.get("LD_PRELOAD", ""), shim)
    return extended


def _extend(environment: dict[str, str], name: str, *parts: str) -> None:
    """Keep what was added, and whether there was a value before, even an empty one."""
    original = environment.get(name)
    added = next(part for part in parts if part and part != original)
    environment[f"STANCH_{name}"] = ("-" if original is None else "+") + added
    environment[name] = os.pathsep.join(filter(None, parts))

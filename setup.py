"""Build the C core where it can run. Everything else is in pyproject.toml."""

import os
import sys
import sysconfig
from glob import glob

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SUPPORTED = (
    sys.platform == "linux"
    and sys.implementation.name == "cpython"
    and sys.maxsize > 2**32
    and not sysconfig.get_config_var("Py_GIL_DISABLED")
)

# For development: a warning or a failed build stops the install.
STRICT = os.environ.get("STANCH_STRICT_BUILD") == "1"
WARNINGS = ["-Wall", "-Wextra", "-Wshadow", "-Werror", "-isystem", sysconfig.get_path("include")]
FLAGS = ["-std=gnu11", "-O2", "-fvisibility=hidden", *(WARNINGS if STRICT else [])]

NATIVE = "src/stanch/_native"


def sources(*patterns: str) -> list[str]:
    return sorted(path for each in patterns for path in glob(f"{NATIVE}/{each}.c", recursive=True))


def module(name: str, files: list[str], *macros: str) -> Extension:
    return Extension(
        f"stanch._native.{name}",
        sources=files,
        depends=sorted(glob(f"{NATIVE}/**/*.h", recursive=True)),
        include_dirs=[NATIVE],
        # An older glibc declares less without _GNU_SOURCE, and no RTLD_DEFAULT.
        define_macros=[(each, "1") for each in ("_GNU_SOURCE", *macros)],
        extra_compile_args=FLAGS,
        # Bind every symbol at load: a capture process must not enter the dynamic linker.
        extra_link_args=["-Wl,-z,now"],
        libraries=["m", "dl", "pthread"],
        # One build serves every supported version: see common/python_api.h and target/layout.h.
        py_limited_api=True,
        optional=not STRICT,
    )


# Both modules have the walk. target/memory.h says why it is compiled twice.
WALK = sources("common/*", "target/*", "heap/**/*", "summary/*")
ONLY_INSIDE = sources("heap/clone", "heap/walk/sampled", "heap/native/tmpfs_usage")

core = module("_core", WALK + sources("probe/*", "sampling/*", "peaks/*"))
reader = module(
    "_reader",
    [each for each in WALK if each not in ONLY_INSIDE]
    + sources("reader/*", "probe/control", "sampling/stacks"),
    "READS_FROM_OUTSIDE",
)

# Not a Python module: the launcher preloads it, in front of libc.
shim = Extension(
    "stanch._native._shim",
    sources=sources("shim/*"),
    depends=sorted(glob(f"{NATIVE}/shim/*.h")),
    extra_compile_args=[*FLAGS, "-fno-builtin"],
    extra_link_args=["-Wl,-z,now"],
    libraries=["dl"],
    py_limited_api=True,
    optional=not STRICT,
)


class BuildForEveryVersion(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        """Python 3.15 would add the platform to the name, and older versions would not find the file."""
        return os.path.join(*fullname.split(".")) + ".abi3.so"

    def build_extensions(self) -> None:
        """Build one module at a time, since two of them compile the same files in different ways."""
        self.parallel = None
        super().build_extensions()

    def run(self) -> None:
        """Delete binaries that were built for one version, since Python would import those first."""
        for folder in [f"{self.build_lib}/stanch/_native", *([NATIVE] if self.inplace else [])]:
            for binary in glob("*.so", root_dir=folder):
                if not binary.endswith(".abi3.so"):
                    os.remove(os.path.join(folder, binary))
        super().run()


setup(
    cmdclass={"build_ext": BuildForEveryVersion},
    ext_modules=[core, reader, shim] if SUPPORTED else [],
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if SUPPORTED else {},
)

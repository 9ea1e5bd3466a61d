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
SHIM_SOURCES = sorted(glob(f"{NATIVE}/shim/*.c"))

core = Extension(
    "stanch._native._core",
    sources=sorted(set(glob(f"{NATIVE}/**/*.c", recursive=True)) - set(SHIM_SOURCES)),
    depends=sorted(glob(f"{NATIVE}/**/*.h", recursive=True)),
    include_dirs=[NATIVE],
    # An older glibc declares less without this, and no RTLD_DEFAULT.
    define_macros=[("_GNU_SOURCE", "")],
    extra_compile_args=FLAGS,
    # Bind every symbol at load: the capture process must not enter the dynamic linker.
    extra_link_args=["-Wl,-z,now"],
    libraries=["m", "dl", "pthread"],
    # One build serves every supported version: see probe/python_api.h and target/layout.h.
    py_limited_api=True,
    optional=not STRICT,
)

# Not a Python module: the launcher preloads it, in front of libc.
shim = Extension(
    "stanch._native._shim",
    sources=SHIM_SOURCES,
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

    def run(self) -> None:
        """Delete binaries that were built for one version, since Python would import those first."""
        for folder in [f"{self.build_lib}/stanch/_native", *([NATIVE] if self.inplace else [])]:
            for binary in glob("*.so", root_dir=folder):
                if not binary.endswith(".abi3.so"):
                    os.remove(os.path.join(folder, binary))
        super().run()


setup(
    cmdclass={"build_ext": BuildForEveryVersion},
    ext_modules=[core, shim] if SUPPORTED else [],
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if SUPPORTED else {},
)

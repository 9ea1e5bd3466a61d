"""Build the C core where it can run. Everything else is in pyproject.toml."""

import os
import sys
import sysconfig
from glob import glob

from setuptools import Extension, setup

SUPPORTED = (
    sys.platform == "linux"
    and sys.implementation.name == "cpython"
    and sys.version_info < (3, 16)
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

setup(
    ext_modules=[core, shim] if SUPPORTED else [],
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if SUPPORTED else {},
)

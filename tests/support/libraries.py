"""Compile the plain libraries of tests/fixtures in the ways that tests of native frames need."""

import shutil
import subprocess

from .formats import FIXTURES
from .needs import require


def compile_library(output, *flags, source="calls.c"):
    name = "c++" if source.endswith(".cpp") else "cc"
    compiler = require(shutil.which(name), f"the {name} compiler")
    command = [compiler, "-shared", "-fPIC", "-O2", "-pthread", *flags, FIXTURES / source]
    subprocess.run([*command, "-o", output], check=True)
    return output

"""What the probe does from inside an allocation must not harm the program."""

import pytest

from support.libraries import compile_library

pytestmark = pytest.mark.slow


def assert_prints(shop, source, expected, **options):
    result = shop.run(source, flags=["--out", "recording"], **options)

    assert (result.status, result.stdout) == (0, expected), result.stderr


def test_library_that_allocates_on_a_stack_of_its_own(shop):
    compile_library(shop.folder / "libodd.so", source="odd_places.c")

    assert_prints(shop, "import ctypes; ctypes.CDLL('./libodd.so').on_own_stack(); print(1)", "1\n")

"""A native frame gets the name of the function that it lies in, or no name at all."""

import os
import random
import subprocess
import sys

import pytest
from elftools.elf.elffile import ELFFile

from stanch._recording import demangle
from stanch._recording.demangle import readable_name
from stanch._recording.native_symbols import name_function
from support.libraries import compile_library


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return compile_library(tmp_path_factory.mktemp("symbols") / "libcalls.so")


def frame_in(library, function, beyond=0):
    """The frame of a call that is the function's last instruction, or that ends `beyond` it."""
    with library.open("rb") as file:
        elf = ELFFile(file)
        [symbol] = elf.get_section_by_name(".symtab").get_symbol_by_name(function)
        address = symbol["st_value"] + symbol["st_size"] + beyond
        file.seek(next(elf.address_offsets(address - 8)))
        return f"+{address:#x}:{file.read(8).hex()}"


@pytest.mark.parametrize("function", ["open_table", "work"])
def test_address_is_named_only_within_its_function(library, function):
    assert name_function(str(library), frame_in(library, function)) == function
    assert name_function(str(library), frame_in(library, function, beyond=1)) != function


def test_stripped_library_does_not_lend_a_neighbours_name(library, tmp_path):
    stripped = str(compile_library(tmp_path / "stripped.so", "-s"))

    assert name_function(stripped, frame_in(library, "open_table")) == "open_table"
    assert name_function(stripped, frame_in(library, "work")) is None


def test_file_that_changes_loses_its_names(library, tmp_path):
    frame, copy, data = frame_in(library, "work"), tmp_path / "copy.so", library.read_bytes()
    copy.write_bytes(data)
    assert name_function(str(copy), frame) == "work"

    (tmp_path / "new.so").write_bytes(data.replace(bytes.fromhex(frame[-16:]), bytes(8)))
    (tmp_path / "new.so").replace(copy)

    assert name_function(str(copy), frame) is None


def test_what_is_no_library_has_no_names(library, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "empty").touch()
    (tmp_path / "text").write_text("INPUT(libc.so.6)")

    for name in ["pipe", "empty", "text", "missing", ".", "nul\0"]:
        assert name_function(f"{tmp_path}/{name}", frame_in(library, "work")) is None


@pytest.mark.parametrize("frame", ["", "+0x1200", "+0x1200:", "+0x0:00", f"+0x{'f' * 16}:00", "x"])
def test_what_is_no_frame_has_no_name(library, frame):
    assert name_function(str(library), frame) is None


def test_damaged_headers_never_raise(library, tmp_path):
    rng, frame, data = random.Random(1), frame_in(library, "work"), library.read_bytes()
    headers = [*range(64), *range(int.from_bytes(data[40:48], "little"), len(data))]
    names = []
    for number in range(100):
        damaged = bytearray(data)
        for at in rng.sample(headers, 60):
            damaged[at] = rng.choice([0, 1, 0x80, 0xFF])
        path = tmp_path / f"{number}.so"
        path.write_bytes(damaged if number % 10 else data[: rng.randrange(len(data))])
        names.append(name_function(str(path), frame))

    assert {"work", None} <= set(names)


def test_elf_reader_is_loaded_only_when_a_name_is_needed():
    code = "import sys, stanch._recording.analyse_recording; print('elftools' in sys.modules)"

    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("make_row.constprop.0.cold", "make_row"),
        ("deflate@@ZLIB_1.2", "deflate"),
        ("runtime.mallocgc", "runtime.mallocgc"),
        ("_Znwm", "operator new"),
        ("_ZN4shop6BasketIcElsEl", "shop::Basket::operator<<"),
        ("_ZN4shop6BasketD2Ev", "shop::Basket::~Basket"),
        ("_ZNK4shop6BasketcvbEv", "shop::Basket::operator bool"),
        ("_ZN4shopltIiEEbT_S1_", "shop::operator<"),
        ("_ZN4shop4makeIiEESt6vectorIT_SaIS2_EEv.isra.0", "shop::make"),
        ("_ZN12_GLOBAL__N_14nameB5cxx11Ev", "name"),
        ("_ZZNK4shop4Till3addEiENKUlvE_clEv", "shop::Till::add::{lambda#1}::operator()"),
        ("_ZN4shop4till3add17h0123456789abcdefE", "shop::till::add"),
        (
            "_ZN39_$LT$shop..Till$u20$as$u20$shop..Ad$GT$3add17h0123456789abcdefE",
            "<shop::Till as shop::Ad>::add",
        ),
        ("_Znonsense", "_Znonsense"),
    ],
)
def test_symbol_is_shortened_to_its_qualified_name(symbol, name):
    assert readable_name(symbol) == name


def test_without_a_demangler_the_symbol_stays_as_it_is(monkeypatch):
    monkeypatch.setattr(demangle, "_load_demangler", lambda: None)

    assert readable_name("_ZN4shop6BasketD2Ev") == "_ZN4shop6BasketD2Ev"

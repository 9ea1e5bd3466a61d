"""`stanch doctor` on this machine, under real limits, and with a stand-in for NVIDIA's driver."""

import json
import platform
import re
import shutil
import sys
import venv

import pytest

from stanch._doctor import CHECKS
from stanch._doctor.machine import check_headroom, check_limit
from stanch._model.health import Status
from stanch._system.memory import Allowance
from support.formats import lost_since
from support.limits import limited_to
from support.recipes import DOCS

pytestmark = pytest.mark.slow

MANUAL, FORMATS = ((DOCS / page).read_text() for page in ("doctor.md", "formats.md"))

# Runs a command under a seccomp filter, as a container's runtime does. The system call fails with
# EPERM unless its first argument has one of the given bits.
FORBID = """
import ctypes, os, struct, sys
number, bits = map(int, sys.argv[1:3])
rules = [(0x20, 0, 0, 0), (0x15, 0, 3, number), (0x20, 0, 0, 16), (0x45, 1, 0, bits),
         (0x06, 0, 0, 0x50001), (0x06, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
assert prctl(38, word(1), word(0), word(0), word(0)) == 0
assert prctl(22, word(2), struct.pack("HP", len(rules), ctypes.addressof(code))) == 0
os.execv(sys.argv[3], sys.argv[3:])
"""
SYSTEM_CALLS = {"x86_64": {"ptrace": 101, "clone": 56}, "aarch64": {"ptrace": 117, "clone": 220}}
THREADS_AND_FORKS = 0x100 | 17  # CLONE_VM and SIGCHLD


def forbidding(name, unless_bits=0):
    return [
        sys.executable,
        "-c",
        FORBID,
        str(SYSTEM_CALLS[platform.machine()][name]),
        str(unless_bits),
    ]


def examine(shop, check, *flags, **options):
    """The exit status and the result of one check alone."""
    others = [f"--skip={name}" for name in CHECKS if name != check]
    result = shop.stanch("doctor", "--json", *others, *flags, **options)
    assert result.stderr == ""
    return result.status, json.loads(result.stdout)["checks"][CHECKS.index(check)]


def test_healthy_machine_passes_and_every_field_is_documented(shop, built):
    result = shop.stanch(
        "doctor", "--python", environment(shop), "--json", "report.json", env=built
    )

    assert (result.status, result.stderr) == (0, "")
    assert result.stdout.startswith("Passed.")
    assert re.search(r"^ok +capture +A trial took 24 checkpoints", result.stdout, re.M)
    assert [check["name"] for check in result.report["checks"]] == list(CHECKS)
    fields = set(re.findall(r'"(\w+)":', json.dumps(result.report)))
    assert [name for name in fields if f"`{name}`" not in FORMATS] == []
    assert lost_since("doctor-v1.json", result.report) == set()


def test_too_little_headroom_fails(shop):
    status, check = examine(shop, "headroom", "--min-headroom", "900 TiB")

    assert (status, check["status"]) == (1, "failed")
    assert "less than --min-headroom 900 TiB" in check["summary"]


@pytest.mark.parametrize(
    ("free", "status"), [(63, Status.FAILED), (199, Status.WARNING), (200, Status.OK)]
)
def test_headroom_is_judged_by_size_and_by_share(free, status):
    assert check_headroom(Allowance(1000, free, True), 64).status is status


def test_missing_limit_is_a_warning():
    assert check_limit(Allowance(1 << 30, 1, is_cgroup=False)).status is Status.WARNING
    assert check_limit(Allowance(1 << 30, 1, is_cgroup=True)).status is Status.OK


def test_the_manuals_example_under_a_real_limit(shop):
    [flags] = re.findall(r"^\$ stanch doctor (.*)", MANUAL, re.M)

    with limited_to(256 << 20) as prefix:
        result = shop.stanch("doctor", *flags.split(), "--skip", "packages", prefix=prefix)

    assert result.status == 0, result.stdout
    assert "ok       limit     A cgroup limits memory to 256 MiB." in result.stdout
    assert re.search(r"ok       headroom  [12]\d\d MiB of 256 MiB is free", result.stdout)


@pytest.mark.parametrize(
    ("gpus", "flags", "variables", "status", "words"),
    [
        ("80", [], {}, "ok", "GPU 0 (Fake GPU) has 8.0 GiB of 10.0 GiB in use (80%)"),
        ("5 81", [], {}, "failed", "over 80% on GPU 1"),
        ("81", ["--gpu-threshold", " 90 % "], {}, "ok", "81%"),
        ("60", ["--gpu-threshold", "50"], {}, "failed", "over 50%"),
        ("99 5 99", [], {"CUDA_VISIBLE_DEVICES": "1"}, "ok", "GPU 1"),
        ("5 5 99", [], {"CUDA_VISIBLE_DEVICES": "0, GPU-20ab"}, "failed", "on GPU 2"),
        ("99", [], {"CUDA_VISIBLE_DEVICES": ""}, "skipped", "No GPU is visible"),
        ("5 -3", [], {}, "warning", "GPU 1 (Fake GPU) does not say"),
        ("-15", [], {}, "failed", "GPU is lost"),
        ("5", [], {"FAKE_NVML_ERROR": "18"}, "failed", "version mismatch"),
        ("5", [], {"FAKE_NVML_ERROR": "9"}, "skipped", "no NVIDIA driver"),
    ],
)
def test_gpu(shop, built, monkeypatch, gpus, flags, variables, status, words):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    code, check = examine(shop, "gpu", *flags, env={**built, "FAKE_GPUS": gpus, **variables})

    assert (code, check["status"]) == (int(status == "failed"), status)
    assert words in f"{check['summary']} {check['advice']}"


def test_capture_fails_where_a_sandbox_forbids_the_clone(shop):
    status, check = examine(shop, "capture", prefix=forbidding("clone", THREADS_AND_FORKS))

    assert (status, check["status"]) == (1, "failed")
    assert "not permitted" in check["summary"]


def test_capture_warns_of_another_allocator(shop, jemalloc):
    status, check = examine(shop, "capture", env={"LD_PRELOAD": jemalloc})

    assert (status, check["status"]) == (0, "warning")
    assert "Another allocator" in check["summary"]


def test_attach_without_the_ptrace_call_cannot_inject(shop):
    _, check = examine(shop, "attach", prefix=forbidding("ptrace"))

    if not check["details"]["routes"]["outside"]:
        pytest.skip("no right to ptrace")
    assert check["status"] == "ok"
    assert "--inject does not work, since ptrace is refused (Operation not" in check["summary"]
    assert check["details"]["routes"]["gdb"] is False


def test_attach_that_cannot_read_warns_and_fails_only_when_strict(shop):
    prefix = forbidding("clone", THREADS_AND_FORKS)

    status, check = examine(shop, "attach", prefix=prefix)

    assert (status, check["status"]) == (0, "warning")
    assert "a trial process could not be read" in check["summary"]
    assert check["details"]["routes"]["outside"] is False
    assert examine(shop, "attach", "--strict", prefix=prefix)[0] == 1


@pytest.mark.parametrize("is_disabled", [False, True])
def test_attach_finds_the_routes_that_are_open(shop, is_disabled):
    variables = {"PATH": "", "PYTHON_DISABLE_REMOTE_DEBUG": "1"} if is_disabled else {}

    _, check = examine(shop, "attach", env=variables)

    if not check["details"]["ptrace"]:
        pytest.skip("no right to ptrace")
    assert check["details"]["routes"] == {
        "control_socket": True,
        "outside": True,
        "remote_exec": sys.version_info >= (3, 14) and not is_disabled,
        "gdb": bool(shutil.which("gdb")) and not is_disabled,
    }


def environment(shop, *packages):
    """A virtual environment with these packages' records: a name, a version and requirements."""
    venv.create(shop.folder / "venv", symlinks=True)
    [site] = shop.folder.glob("venv/lib/*/site-packages")
    for name, version, *requires in packages:
        lines = [
            f"Name: {name}",
            f"Version: {version}",
            *(f"Requires-Dist: {it}" for it in requires),
        ]
        shop.write(site / f"{name}-{version}.dist-info" / "METADATA", "\n".join(lines))
    (site / "half_removed-1.dist-info").mkdir()
    shop.write(site / "noisy.pth", "import sys; print('hello')")
    return shop.folder / "venv"


@pytest.mark.parametrize(
    ("packages", "status", "summary"),
    [
        (
            [("agent", "1", "Model.SDK<2"), ("model_sdk", "2.1")],
            "failed",
            "agent 1 needs Model.SDK<2, but 2.1 is installed.",
        ),
        (
            [("sdk", "1"), ("sdk", "2")],
            "failed",
            "sdk is installed twice in one folder, as 1 and 2.",
        ),
        ([("agent", "1", "sdk>=2")], "warning", "agent 1 needs sdk>=2, which is not installed."),
        (
            [
                ("agent", "1", "sdk>=2", "odd>1", "a; extra == 'x'", "b; os_name == 'nt'", "?!"),
                ("sdk", "3.0rc1"),
                ("odd", "private"),
            ],
            "ok",
            "The 3 packages fit together.",
        ),
    ],
)
def test_packages(shop, packages, status, summary):
    code, check = examine(shop, "packages", "--python", environment(shop, *packages))

    assert (code, check["status"], check["summary"]) == (int(status == "failed"), status, summary)


def test_long_list_of_conflicts_is_cut_and_names_stay_text(shop):
    packages = [(f"a\x1b[2J{number}", "1", "sdk>1") for number in range(13)]
    folder = environment(shop, ("sdk", "1"), *packages)

    result = shop.stanch("doctor", "--python", folder, "--skip", "capture", "--skip", "ATTACH")

    assert (result.status, result.stdout.startswith("Failed: packages.")) == (1, True)
    assert "And 3 more" in result.stdout
    assert "\x1b" not in result.stdout


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--gpu-threshold", "0.8"], "like 80%"),
        (["--gpu-threshold", "101%"], "0 to 100"),
        (["--min-headroom", "lots"], "--min-headroom"),
        (["--python", "nowhere"], "no such program"),
        (["--json", "nowhere/health.json"], "does not exist"),
    ],
)
def test_wrong_usage(shop, flags, words):
    shop.stanch("doctor", *flags).assert_one_clear_message(2, words)

"""Which Python runs the program when stanch is an isolated tool, and when it is not."""

import os
import site
import sys
from pathlib import Path

import pytest

from support.pythons import OURS, another_python, make_venv, python_of, unsupported_versions

pytestmark = pytest.mark.slow

AGENT = """
    import os, pathlib, sys
    pathlib.Path("seen").write_text(sys.prefix + "\\n" + os.environ["PATH"])
    def step(): pass
"""
MARKS = {
    "uvx": ("cache/archive-v0/a1b2", "cache/CACHEDIR.TAG"),
    "uv tool": ("tool", "tool/uv-receipt.toml"),
    "pipx": ("tool", "tool/pipx_metadata.json"),
    "pip": ("tool", "tool/no-receipt"),
}
NOTHING_ACTIVE = {"VIRTUAL_ENV": "", "CONDA_PREFIX": ""}


def install(shop, installer):
    """Have the workshop use stanch from an environment that looks as `installer` leaves it."""
    prefix, mark = MARKS[installer]
    python = make_venv(sys.executable, shop.folder / prefix)
    shop.write(mark, "")
    lines = [f"import site; site.addsitedir({each!r})" for each in site.getsitepackages()]
    shop.write(f"{prefix}/lib/python{OURS}/site-packages/ours.pth", "\n".join(lines))
    shop.command = (str(python), "-m", "stanch")
    shop.write("agent.py", AGENT)
    return shop.folder / prefix


def seen(shop):
    """The program's environment and its PATH."""
    prefix, path = (shop.folder / "seen").read_text().split("\n")
    return Path(prefix), path


def check(shop, *flags, **variables):
    return shop.check(AGENT, *flags, units=1, env={**NOTHING_ACTIVE, **variables})


@pytest.mark.parametrize("installer", ["uvx", "uv tool", "pipx"])
def test_check_uses_the_projects_venv_and_says_so(shop, installer):
    install(shop, installer)
    python = make_venv(another_python(), shop.folder / ".venv")

    result = check(shop)

    assert seen(shop)[0] == shop.folder / ".venv"
    assert result.stderr == f"stanch: Using {python}, from the project's .venv.\n"


def test_stanch_in_an_ordinary_environment_uses_that_one(shop):
    ours = install(shop, "pip")
    make_venv(sys.executable, shop.folder / ".venv")
    path = f"{ours}/bin:{os.defpath}"

    result = check(shop, VIRTUAL_ENV=str(shop.folder / ".venv"), PATH=path)

    assert (seen(shop), result.stderr) == ((ours, path), "")


@pytest.mark.parametrize(
    ("flags", "variables", "expected"),
    [
        ([], {"VIRTUAL_ENV": "other"}, "other"),
        ([], {"VIRTUAL_ENV": "tool"}, "tool"),
        ([], {"CONDA_PREFIX": "other", "CONDA_DEFAULT_ENV": "agents"}, "other"),
        ([], {"CONDA_PREFIX": "other", "CONDA_DEFAULT_ENV": "base"}, ".venv"),
        (["--python", "other"], {"VIRTUAL_ENV": ".venv"}, "other"),
    ],
)
def test_what_the_user_chose_comes_before_the_projects_venv(shop, flags, variables, expected):
    install(shop, "pipx")
    for name in (".venv", "other"):
        make_venv(sys.executable, shop.folder / name)

    check(shop, *flags, **variables)

    assert seen(shop)[0] == shop.folder / expected


@pytest.mark.parametrize("owner", ["ours", "a stranger's"])
def test_venv_above_the_working_folder_is_used_unless_it_is_a_strangers(shop, owner):
    install(shop, "pipx")
    above, on_path = shop.folder / ".venv", shop.folder / "on-path"
    for folder in (above, on_path):
        make_venv(sys.executable, folder)
    if owner != "ours":
        if os.geteuid():
            pytest.skip("only root can give a folder away")
        os.chown(above, 65534, -1)
    shop.folder /= "inner"

    check(shop, PATH=f"{on_path}/bin")

    assert seen(shop)[0] == (above if owner == "ours" else on_path)


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "python", "agent.py"],
        ["run", "agent.py"],
        ["run", "-m", "agent"],
        ["run", "--", "sh", "-c", "python agent.py"],
        ["supervise", "--retries=0", "--", "python", "agent.py"],
        ["supervise", "--retries=0", "--", "agent.py"],
    ],
    ids=" ".join,
)
def test_program_gets_the_python_and_the_path_of_the_shell_that_ran_uvx(shop, arguments):
    tool = install(shop, "uvx")
    make_venv(sys.executable, shop.folder / "shells")
    path = f"{shop.folder}/shells/bin:{os.defpath}"

    result = shop.stanch(*arguments, env={**NOTHING_ACTIVE, "PATH": f"{tool}/bin:{path}"})

    assert seen(shop) == (shop.folder / "shells", path)
    is_command = "python" in " ".join(arguments)
    assert ("stanch: Using" in result.stderr) != is_command


def test_unsupported_python_of_the_project_stops_check_and_still_runs_a_script(shop):
    install(shop, "pipx")
    version = next((each for each in unsupported_versions() if each.startswith("3.1")), "3.10")
    make_venv(python_of(version), shop.folder / ".venv")

    check(shop).assert_one_clear_message(2, "from the project's .venv, is ", "--python")
    assert shop.stanch("run", "agent.py", env=NOTHING_ACTIVE).status == 0
    assert seen(shop)[0] == shop.folder / ".venv"


def test_command_that_only_the_projects_venv_has_is_suggested(shop):
    install(shop, "pipx")
    make_venv(sys.executable, shop.folder / ".venv")
    server = shop.write(".venv/bin/some-server", "#!/bin/sh\n")
    server.chmod(0o755)

    result = shop.stanch("run", "--", "some-server", env=NOTHING_ACTIVE)

    result.assert_one_clear_message(2, f"Did you mean {server}?")

"""Every `--help` has examples, and they fit the real options."""

import re
import shlex
import subprocess
import sys
from pkgutil import iter_modules

import click
import pytest
from click.testing import CliRunner

from stanch._cli import commands
from stanch._cli.main import cli


def every_command(command=cli, path=()):
    yield path, command
    if isinstance(command, click.Group):
        for name in command.list_commands(None):
            yield from every_command(command.get_command(None, name), (*path, name))


COMMANDS = dict(every_command())


@pytest.fixture
def called(monkeypatch):
    """The commands do nothing but note that they were reached."""
    paths = []
    for path, command in COMMANDS.items():
        monkeypatch.setattr(command, "callback", lambda noted=path, **_: paths.append(noted))
    return paths


@pytest.mark.parametrize("path", COMMANDS, ids=lambda path: " ".join(path) or "stanch")
def test_the_examples_of_a_command_reach_it(path, called):
    shown = CliRunner().invoke(cli, [*path, "--help"]).output
    examples = re.findall(r"^ {4}stanch (.*?)(?: [>|&].*)?$", shown, re.MULTILINE)

    assert examples, shown
    for example in examples:
        called.clear()
        cli.main(shlex.split(example, comments=True), standalone_mode=False)
        assert path in called, example


def test_every_option_is_explained():
    options = [each for command in COMMANDS.values() for each in command.params]

    assert [each.opts for each in options if isinstance(each, click.Option) and not each.help] == []


def test_every_command_is_listed():
    modules = {module.name for module in iter_modules(commands.__path__)}

    assert set(cli.list_commands(None)) == modules


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("chekc", "check"),
        ("Supervisor", "supervise"),
        ("help", "--help"),
        ("agent.py", "run agent.py"),
        ("agent.py:step", "check agent.py:step"),
    ],
)
def test_a_word_that_is_no_command_gets_a_suggestion(typed, meant):
    result = CliRunner().invoke(cli, [typed])

    assert result.exit_code == 2
    assert result.output.endswith(f"Did you mean: stanch {meant}\n")


@pytest.mark.parametrize("flag", ["--help", "--version"])
def test_help_and_version_load_no_command(flag):
    command = [sys.executable, "-X", "importtime", "-m", "stanch", flag]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr

    assert "stanch._cli.main" in imported
    assert not re.findall(r"stanch\.(?:_runner|_analysis|_report|bounded)\S*|psutil|rich", imported)

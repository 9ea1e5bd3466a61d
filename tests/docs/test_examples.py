"""No example in the manual goes unchecked.

Each Python block must be reached by some test's call of `run_recipes` or `read_recipes`. Shell
commands name programs and processes that do not exist here, so they are checked without being run.
Stanch's own commands go through its real parser. The tests of a feature also run the commands of its
page where they can.
"""

import ast
import json
import re
import shlex
import subprocess
import tomllib
from functools import cache
from types import SimpleNamespace

import click
import pytest
import yaml

from stanch._cli.main import cli
from stanch._model.errors import UsageError
from support.manual import PAGES, ROOT, Block, blocks_of, name_of, spans_of
from support.recipes import DOCS, read_recipes

BLOCKS = [block for page in PAGES for block in blocks_of(page)]
PARSERS = {"json": json.loads, "toml": tomllib.loads, "yaml": yaml.safe_load}
NOT_EXAMPLES = {"text", "promql"}
# For commands of these programs, only the shell syntax is checked.
OTHER_PROGRAMS = {"apt", "cd", "cibuildwheel", "curl", "git", "go", "memray", "npm", "pytest"}


@cache
def recipes_under_test():
    reached = set()
    for path in ROOT.glob("tests/**/test_*.py"):
        if "_recipes(" not in (source := path.read_text(encoding="utf-8")):
            continue
        for node in ast.walk(ast.parse(source)):
            match node:
                case ast.Call(ast.Name("run_recipes" | "read_recipes"), where) if all(
                    isinstance(each, ast.Constant) for each in where
                ):
                    page, *heading = (each.value for each in where)
                    texts = read_recipes(page, *heading)
                    reached |= {((DOCS / page).resolve(), text) for text in texts}
    return reached


def commands_in(block):
    """Yield the words of each simple command, without redirections or leading variables."""
    lines = block.text.replace("\\\n", " ").splitlines()
    if block.language == "console" and any(line.startswith("$ ") for line in lines):
        lines = [line[2:] for line in lines if line.startswith("$ ")]
    subprocess.run(["bash", "-n"], input="\n".join(lines), text=True, check=True)
    for line in lines:
        lexer = shlex.shlex(line, posix=True, punctuation_chars="&|;>")
        lexer.whitespace_split = True
        words = []
        for word in [*lexer, ";"]:
            if word in ("&", "&&", "|", "||", ";"):
                if words:
                    yield words[: words.index(">")] if ">" in words else words
                words = []
            elif words or not re.match(r"[A-Z_]+=", word):
                words.append(word)


def all_commands(command=cli, path="stanch"):
    yield path, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from all_commands(command.get_command(context, name), f"{path} {name}")


def check_stanch(arguments):
    with pytest.MonkeyPatch.context() as patch:
        # A share of memory, such as 60%, is refused where there is no limit.
        container = SimpleNamespace(is_cgroup=True, limit_bytes=1 << 30)
        patch.setattr("stanch._supervise.settings.allowance", lambda: container)
        for _, command in all_commands():
            patch.setattr(command, "callback", None)
        cli.main(arguments, "stanch", standalone_mode=False)


def check_install(arguments):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for word in arguments:
        assert not re.fullmatch(r"stanch(\[.*\])?", word), "Stanch is not on PyPI. Give a path."
        if extras := re.match(r"(?:stanch|[./]+)\[(.*?)\]", word):
            assert set(extras[1].split(",")) <= set(project["optional-dependencies"])


def check_command(words):
    program, *arguments = words
    match program.rpartition("/")[2], arguments:
        case "stanch", _:
            check_stanch(arguments)
        case "python" | "python3", ["-m", module, *rest] if module != "venv":
            check_command([module, *rest])
        case "python" | "python3", [script, *_]:
            is_ours = script.startswith(("benchmarks/", "examples/"))
            assert not is_ours or (ROOT / script).exists(), f"There is no {script}."
        case "sudo", _:
            check_command(arguments)
        case "docker" | "kubectl", _:
            check_command(arguments[arguments.index("stanch") :])
        case "pip" | "uv", _:
            check_install(arguments)
        case "make", _:
            subprocess.run(["make", "--dry-run", *arguments], cwd=ROOT, check=True)
        case name, _:
            is_ours = "/" in program and (ROOT / program).exists()
            assert is_ours or name in OTHER_PROGRAMS, f"Teach {__file__} to check `{program}`."


def check(block):
    if block.language == "python":
        assert (block.page.resolve(), block.text) in recipes_under_test(), (
            "No test runs this example. Run it through tests/support/recipes.py."
        )
    elif block.language in ("sh", "console"):
        for words in commands_in(block):
            check_command(words)
    else:
        assert block.language in PARSERS, "Mark it as python, sh, console or text."
        PARSERS[block.language](block.text)


@pytest.mark.parametrize("block", [it for it in BLOCKS if it.language not in NOT_EXAMPLES], ids=str)
def test_example_is_run_or_checked(block):
    check(block)


@pytest.mark.parametrize(
    ("language", "text", "error"),
    [
        ("python", "stanch.unheard_of()\n", AssertionError),
        ("py", "pass\n", AssertionError),
        ("sh", "stanch demo && stanch check bot.py:step --unit 9\n", click.UsageError),
        ("sh", "A=1 stanch log agent.db tree --depth deep\n", click.UsageError),
        ("console", "$ stanch supervise --max-age soon -- app\nOutput\n", UsageError),
        ("sh", "pip install 'stanch[mcp]'\n", AssertionError),
        ("sh", "python -m pip install '.[mpc]'\n", AssertionError),
        ("sh", "make diagnosis\n", subprocess.CalledProcessError),
        ("sh", "stnch demo\n", AssertionError),
    ],
)
def test_wrong_examples_are_noticed(language, text, error):
    with pytest.raises(error):
        check(Block(ROOT / "README.md", 1, language, text))


def test_each_benchmark_has_its_table_in_the_manual():
    sources = {path: path.read_text() for path in ROOT.glob("benchmarks/*.py")}
    reporting = {
        path.name for path, text in sources.items() if "from figures import Figure" in text
    }
    page = (DOCS / "performance.md").read_text()

    assert set(re.findall(r"<!-- benchmarks/(\S+) -->\n\| Measure ", page)) == reporting


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_commands_within_sentences_exist(page):
    """A command in a sentence is seldom complete, so only its name and flags are checked."""
    flags = {}
    for path, command in all_commands():
        known = flags.setdefault(" ".join(path.split()[:2]), {"--help"})
        known.update(flag for parameter in command.params for flag in parameter.opts)

    for span in spans_of(page, "code_inline"):
        if re.search(r"\b(pip|uv|pipx) .*install ", span.content):
            check_install(shlex.split(span.content))
        if found := re.match(r"(stanch [a-z]+)(.*?)( -- |$)", span.content):
            assert found[1] in flags, span.content
            assert set(re.findall(r" (--[a-z-]+)", found[2])) <= flags[found[1]], span.content

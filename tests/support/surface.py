"""Everything that stanch promises its users, as the lines of tests/surface/promises.txt."""

import ast
import re
import tomllib
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import click

import stanch
from stanch import testing
from stanch._cli import exits
from stanch._cli.main import cli
from stanch._metrics.prometheus import registry_of
from stanch._model import accepted
from stanch._report import ci_outputs
from stanch._supervise import job
from support.metrics import full_status
from support.python_surface import Promise, python_promises

ROOT = Path(__file__).parents[2]
PACKAGE = Path(stanch.__file__).parent

# By these, stanch's own processes talk to each other.
_INTERNAL_VARIABLES = {
    f"STANCH_{name}" for name in ("CONTROL", "COPY", "HELPER", "LISTENER", "WATCH")
}


@cache
def promises():
    return {
        "Python. A class in parentheses is handed out by a call, and cannot be imported": [
            *python_promises()
        ],
        "The pytest plugin": [*_plugin()],
        "Commands": [*_command("stanch", cli)],
        "Exit codes": [*_exit_codes()],
        "HTTP routes": _named("GET", _texts(r"/[a-z]+", "_metrics")),
        "Prometheus metrics": [*_metrics()],
        "OpenTelemetry": _named("otel", _texts(r"(mem|process)(\.\w+)+", "integrations")),
        "Environment variables": _named("variable", _variables()),
        "Settings and outputs": [*_settings()],
        "The distribution": [*_distribution()],
    }


def listing():
    return "\n".join(
        f"# {title}\n" + "".join(f"{each.line}\n" for each in section)
        for title, section in promises().items()
    )


def _named(kind, names):
    assert names, f"found no {kind}; has its code moved?"
    return [Promise(f"{kind} {name}", (name,)) for name in sorted(set(names))]


@cache
def _nodes(path):
    return list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))


def _nodes_under(folder):
    return (node for path in (PACKAGE / folder).rglob("*.py") for node in _nodes(path))


def _texts(pattern, folder):
    constants = (node.value for node in _nodes_under(folder) if isinstance(node, ast.Constant))
    return {each for each in constants if isinstance(each, str) and re.fullmatch(pattern, each)}


def _plugin():
    lines = []
    config = SimpleNamespace(addinivalue_line=lambda name, line: lines.append(line))
    testing.pytest_configure(config)
    for line in lines:
        marker = line.partition(":")[0]
        yield Promise(f"marker {marker}", tuple(re.findall(r"(\w+)[(=]", marker)))
    # A fixture or pytest_addoption would show among the names of stanch.testing.


def _command(path, command):
    yield Promise(path, (path.split()[-1],), is_headline=True)
    for parameter in command.params:
        facts = parameter.to_info_dict()
        is_option = isinstance(parameter, click.Option)
        takes_value = is_option and not parameter.is_flag
        has_default = facts["default"] is not None and facts["default"] is not False
        choices = "|".join(facts["type"].get("choices", ()))
        words = [
            path,
            ", ".join(parameter.opts) if is_option else parameter.human_readable_name,
            (choices or parameter.metavar) if takes_value else "",
            "(repeatable)" if parameter.multiple or parameter.nargs < 0 else "",
            "(optional)" if not is_option and not parameter.required else "",
            f"(default {facts['default']})" if has_default else "",
        ]
        spellings = (*parameter.opts, *filter(None, choices.split("|"))) if is_option else ()
        yield Promise(" ".join(filter(None, words)), spellings, is_headline=is_option)
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in sorted(command.list_commands(context)):
            yield from _command(f"{path} {name}", command.get_command(context, name))


def _exit_codes():
    codes = {}
    for module in (exits, job):
        for name, code in vars(module).items():
            if name.startswith("EXIT_") and isinstance(code, int):
                codes[name.removeprefix("EXIT_").lower()] = code
    for name, code in sorted(codes.items(), key=lambda each: each[::-1]):
        yield Promise(f"exit {code}: {name}", (str(code),))


def _metrics():
    for family in sorted(registry_of(full_status).collect(), key=lambda each: each.name):
        name, labels = family.samples[0].name, sorted(family.samples[0].labels)
        by = f" by {', '.join(labels)}" if labels else ""
        yield Promise(f"{family.type} {name}{by}", (name, *labels))


def _variables():
    names = {*_texts(r"STANCH(_[A-Z]+)+", ""), *ci_outputs._OUTPUT_FILES, ci_outputs._SUMMARY_FILE}
    for node in _nodes_under(""):
        match node:
            case ast.Call(
                func=ast.Attribute(value=ast.Attribute(attr="environ"))
                | ast.Attribute(attr="getenv"),
                args=[ast.Constant(value=name), *_],
            ):
                names.add(name)
    return names - _INTERNAL_VARIABLES


def _settings():
    yield from _named("[[tool.stanch.accept]]", accepted._KEYS)
    outputs = _nodes(Path(ci_outputs.__file__))
    keys = [key.value for node in outputs if isinstance(node, ast.Dict) for key in node.keys]
    yield from _named("CI output", keys)
    entrypoint = (ROOT / "deploy/harness/plugin/entrypoint.sh").read_text()
    settings = re.search(r'^settings="(.*)"', entrypoint, re.MULTILINE)[1]
    yield from _named("Harness plugin setting", settings.split())


def _distribution():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    yield from _named("script", project["scripts"])
    yield from _named("pytest plugin", project["entry-points"]["pytest11"])
    for_development = {"test", "test-all", "lint", "bench"}
    yield from _named("extra", project["optional-dependencies"].keys() - for_development)

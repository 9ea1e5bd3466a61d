import tomllib
from pathlib import Path

import pytest

from stanch.integrations import _extras

pytestmark = pytest.mark.slow


def test_oldest_releases_are_those_of_the_extras():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]

    for extra, packages in _extras.OLDEST.items():
        wanted = [f"{package}>={oldest}" for package, oldest in packages.items()]
        assert project["optional-dependencies"][extra] == wanted


def test_missing_package_says_what_to_install(monkeypatch):
    monkeypatch.setitem(_extras.OLDEST, "mcp", {"not-there": "2.4"})

    with pytest.raises(ModuleNotFoundError, match=r"not-there 2.4 .* pip install 'not-there>=2.4'"):
        _extras.require("mcp")


@pytest.mark.parametrize(
    ("version", "works"), [("2.3.9", False), ("2.4rc1", True), ("2.10", True), ("ours", True)]
)
def test_old_package_says_what_to_upgrade(monkeypatch, tmp_path, version, works):
    (tmp_path / "mcp-0.dist-info").mkdir()
    (tmp_path / "mcp-0.dist-info/METADATA").write_text(f"Name: mcp\nVersion: {version}\n")
    monkeypatch.syspath_prepend(tmp_path)

    if works:
        _extras.require("mcp")
    else:
        with pytest.raises(ImportError, match=rf"{version} is installed.*pip install 'mcp>=2.4'"):
            _extras.require("mcp")

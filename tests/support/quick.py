"""`pytest --quick`, which leaves out the tests that are marked `slow`."""

import pytest

_MARKS_THE_MODULE = "\npytestmark = pytest.mark.slow\n"


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the slow tests")


def pytest_ignore_collect(collection_path, config):
    """Do not import a slow module, because its packages may not be installed."""
    if config.getoption("quick") and collection_path.match("test_*.py"):
        return _MARKS_THE_MODULE in collection_path.read_text(encoding="utf-8") or None
    return None


@pytest.hookimpl(tryfirst=True)  # so that `-m slow` sees the marks that are added here
def pytest_collection_modifyitems(config, items):
    for item in filter(_uses_postgres, items):
        item.add_marker(pytest.mark.slow)
    if config.getoption("quick"):
        config.hook.pytest_deselected(items=list(filter(_is_slow, items)))
        items[:] = [item for item in items if not _is_slow(item)]


def _is_slow(item):
    return item.get_closest_marker("slow") is not None


def _uses_postgres(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return "postgres" in item.fixturenames or parameters.get("new_store_url") == "postgres"

"""Say what to install when an integration's framework is missing or too old.

An integration calls `require` before it imports its framework.
"""

from importlib import metadata

from packaging.version import InvalidVersion, Version

# The oldest release of each package that an extra works with, as in pyproject.toml.
OLDEST = {
    "langgraph": {"langgraph": "1.3", "langgraph-checkpoint": "4.4"},
    "langchain": {"langchain": "1.7"},
    "openai-agents": {"openai-agents": "0.28"},
    "pydantic-ai": {"pydantic-ai-slim": "2.82"},
    "mcp": {"mcp": "2.4"},
    "otel": {"opentelemetry-api": "1.25", "opentelemetry-sdk": "1.25"},
}


def require(extra: str) -> None:
    """Raise ImportError unless the packages of `extra` are installed and new enough."""
    # The advice names the packages and not the extra, so it works however stanch was installed.
    wanted = " ".join(f"'{package}>={oldest}'" for package, oldest in OLDEST[extra].items())
    for package, oldest in OLDEST[extra].items():
        needs = f"This integration of stanch needs {package} {oldest} or newer"
        try:
            installed = metadata.version(package)
        except metadata.PackageNotFoundError:
            raise ModuleNotFoundError(
                f"{needs}, which is not installed. Run: pip install {wanted}"
            ) from None
        if _is_older(installed, oldest):
            raise ImportError(f"{needs}, but {installed} is installed. Run: pip install {wanted}")


def _is_older(installed: str, oldest: str) -> bool:
    try:
        return Version(installed).release < Version(oldest).release
    except InvalidVersion:  # Assume that a private build is new enough.
        return False

"""Find the variable that leaks memory in a Python agent. Importing this starts nothing."""

from ._probe.units import unit

__version__ = "0.1.0"
__all__ = ["unit"]

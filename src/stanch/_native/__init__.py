"""The C core. `_core` exists only where it could be built; see `_runner/launch/python_requirements.py`."""

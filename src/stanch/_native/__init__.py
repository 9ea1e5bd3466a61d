"""The C core. `_core` is missing where it could not be built, which `require_core()` explains."""

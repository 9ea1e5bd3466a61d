"""The code that runs inside the user's process.

The launcher loads this code as the package `_stanch`, so that it neither needs nor hides an installed
stanch. Imports must therefore be relative. Only built-in or already loaded modules may be imported,
because any other module that the probe imported first would hide the user's module of that name.
`start.py` and `check/in_process_check.py` may import more, since the program imports them itself.
"""

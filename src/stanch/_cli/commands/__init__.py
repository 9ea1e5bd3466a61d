"""Each command has a module of the same name, which defines `command`. main.py lists them."""

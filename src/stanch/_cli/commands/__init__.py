"""One module for each command, named as the command is and defining `command`. main.py lists them."""

"""The command line: parse the options, call the other packages, print the result and exit."""

"""A script for `stanch doctor` to attach to. It prints an empty line, and idles until stdin ends."""

import select

if __name__ == "__main__":
    print(flush=True)
    # Wake often, because a script from sys.remote_exec runs only between bytecodes.
    while not select.select([0], [], [], 0.02)[0]:
        pass

"""A script for `stanch doctor`: try ptrace on the given PID, and exit with the error, if any."""

import ctypes
import os
import sys

_PTRACE_SEIZE = 0x4206  # This does not stop the target, which is released when the script exits.

if __name__ == "__main__":
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.ptrace(_PTRACE_SEIZE, int(sys.argv[1]), None, None):
        sys.exit(os.strerror(ctypes.get_errno()))

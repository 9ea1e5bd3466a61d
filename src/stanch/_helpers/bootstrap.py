"""The script with which a user's program starts a helper: `python -P bootstrap.py NAME SETTINGS`.

`python -m` would not do, because the program may have found stanch through its own `sys.path`.
"""

import os
import sys

if __name__ == "__main__":
    name, settings = sys.argv[1:]
    # The folder that holds stanch goes last, so that its other files hide no standard module.
    sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(__file__))))
    if name == "sidecar":
        # The sidecar must be no child of the program, which may wait for all of its children.
        if os.fork():
            os._exit(0)
        from stanch._helpers.sidecar import main
    else:
        from stanch._helpers.leak_test_helper import main
    main(settings)

"""The newest LangGraph has the same backlog, in a task of another name.

Its fix is proved on an older release. This one also keeps an id for each step until the run ends, about
120 bytes, which no setting bounds and which makes every long run a leak.
"""

import sys

from old_releases import backlog


def leak_langgraph_pending_writes():
    backlog.leak_langgraph_pending_writes()


def leak_langgraph_queued_writes():
    backlog.leak_langgraph_queued_writes()


if __name__ == "__main__":
    globals()[sys.argv[1]]()

"""The program that a private cluster starts for each worker. It has the fork server start one, and lasts as long.

It is run as a script, and imports nothing of Ray's or ours, since that is the time it is there to save.
"""

import os
import sys
from multiprocessing.connection import Client

ADDRESS, USUAL_PROGRAM = "VSX_FORK_SERVER", "VSX_USUAL_WORKER"

if __name__ == "__main__":
    try:
        worker = Client(os.environ[ADDRESS])
        worker.send((sys.argv[1:], dict(os.environ)))
        worker.recv()
    except OSError, EOFError:
        os.execv(sys.executable, [sys.executable, os.environ[USUAL_PROGRAM], *sys.argv[1:]])
    worker.poll(None)

"""Becomes the command in its arguments, and leaves a child that ends it with its owner.

The owner holds the other end of this script's input, which the system closes however the owner
dies. The child then kills the whole process group. It is not the owner's own child, since Ray kills
those outright. This file is run by its path, and imports nothing of ours.
"""

import os
import signal
import sys

if __name__ == "__main__":
    if os.fork() == 0:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        while os.read(0, 1):
            pass
        os.killpg(0, signal.SIGKILL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.execvp(sys.argv[1], sys.argv[1:])

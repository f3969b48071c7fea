"""Holds a process at a chosen file operation, so that a test can strike at exactly that point.

Python imports this at start-up in every process that has this folder on PYTHONPATH. It only
waits: nothing of the program is replaced.
"""

import os
import re
import sys
import time

FOLDER, PATTERN = os.environ["GATE_FOLDER"], re.compile(os.environ["GATE_PATTERN"])


def hold(event, arguments):
    if event in ("open", "os.rename") and PATTERN.search(f"{event} {arguments[0]}"):
        while os.path.exists(f"{FOLDER}/closed"):
            os.makedirs(f"{FOLDER}/held/{os.getpid()}", exist_ok=True)
            time.sleep(0.05)


sys.addaudithook(hold)

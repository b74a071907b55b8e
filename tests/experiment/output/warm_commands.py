"""Runs `rollwright` once for each line of arguments on standard input, by forking: a start costs no imports.

Prints each command's process id, and then its exit code. An id is never reused: no child is reaped.
"""

import json
import os
import sys

import scipy.special  # noqa: F401

import rollwright.cli.progress
import rollwright.experiment.executors.in_process
import rollwright.experiment.runner
import rollwright.report.page
from rollwright.experiment.file.plan import RunSpec

RunSpec.model_rebuild()
for line in sys.stdin:
    if (pid := os.fork()) == 0:
        os.dup2(2, 1)
        sys.argv[1:] = json.loads(line)
        try:
            rollwright.cli.main()
        except SystemExit as ended:
            os._exit(ended.code)
    print(pid, flush=True)
    ended = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    print(ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status, flush=True)

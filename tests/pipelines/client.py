"""Lends the tests a real `kfp.Client` of either generation, from that generation's Python.

Each line of input is a call, `[method, arguments]`, and each line of output its answer.
"""

import contextlib
import json
import operator
import sys
import time

import kfp
from kfp_server_api import ApiException

# The clients pause 5 s between looks at a run, and kfp 1.8 has no setting for it.
pause = time.sleep
time.sleep = lambda _: pause(0.05)

client = kfp.Client(host=sys.argv[1])
for line in sys.stdin:
    method, arguments = json.loads(line)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            result = operator.attrgetter(method)(client)(**arguments)
        result = getattr(result, "run_info", result)
        answer = {"result": result.to_dict() if hasattr(result, "to_dict") else result}
    except ApiException as error:
        answer = {"status": error.status, "body": str(error.body)}
    print(json.dumps(answer, default=str), flush=True)

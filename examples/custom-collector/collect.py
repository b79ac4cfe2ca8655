"""Waits for a trial's result file, and reports it over Katib's gRPC service."""

import json
import os
import sys
import time
from datetime import datetime, timezone
from pathlib import Path

import grpc
from kubeflow.katib import katib_api_pb2 as api
from kubeflow.katib.katib_api_pb2_grpc import DBManagerStub


def main() -> None:
    result = Path(sys.argv[1])
    while not result.exists():
        time.sleep(0.1)

    now = datetime.now(timezone.utc).isoformat()
    entries = [
        api.MetricLog(time_stamp=now, metric=api.Metric(name=name, value=str(value)))
        for name, value in json.loads(result.read_text()).items()
    ]
    request = api.ReportObservationLogRequest(
        trial_name=os.environ["TRIAL"],
        observation_log=api.ObservationLog(metric_logs=entries),
    )
    with grpc.insecure_channel(os.environ["KATIB_DB_MANAGER_ADDRESS"]) as channel:
        # Waiting for the channel rides out a restart of the engine.
        DBManagerStub(channel).ReportObservationLog(request, timeout=120, wait_for_ready=True)


if __name__ == "__main__":
    main()

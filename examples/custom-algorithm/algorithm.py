"""A hill climber behind Katib's gRPC `Suggestion` service."""

import os
import random
from concurrent.futures import ThreadPoolExecutor

import grpc
from kubeflow.katib import katib_api_pb2 as api
from kubeflow.katib import katib_api_pb2_grpc as rpc


class HillClimber(rpc.SuggestionServicer):
    def ValidateAlgorithmSettings(
        self, request: api.ValidateAlgorithmSettingsRequest, context: grpc.ServicerContext
    ) -> api.ValidateAlgorithmSettingsReply:
        for setting in request.experiment.spec.algorithm.algorithm_settings:
            if setting.name != "stride":
                context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"no setting {setting.name}")
        return api.ValidateAlgorithmSettingsReply()

    def GetSuggestions(
        self, request: api.GetSuggestionsRequest, context: grpc.ServicerContext
    ) -> api.GetSuggestionsReply:
        spec = request.experiment.spec
        settings = {one.name: one.value for one in spec.algorithm.algorithm_settings}
        stride = float(settings.get("stride", 0.3))
        best = best_values(request)
        chance = random.Random(request.total_request_number)

        reply = api.GetSuggestionsReply()
        for _ in range(request.current_request_number):
            point = reply.parameter_assignments.add()
            for parameter in spec.parameter_specs.parameters:
                low, high = float(parameter.feasible_space.min), float(parameter.feasible_space.max)
                centre = best.get(parameter.name, (low + high) / 2)
                value = min(high, max(low, chance.gauss(centre, stride * (high - low))))
                point.assignments.add(name=parameter.name, value=str(value))
        # Settings in the reply come back in the next request, even after a restart.
        reply.algorithm.algorithm_settings.add(name="stride", value=str(stride * 0.9))
        return reply


def best_values(request: api.GetSuggestionsRequest) -> dict[str, float]:
    sign = -1 if request.experiment.spec.objective.type == api.MAXIMIZE else 1
    done = [t for t in request.trials if t.status.condition == api.TrialStatus.SUCCEEDED]
    if not done:
        return {}
    best = min(done, key=lambda trial: sign * float(trial.status.observation.metrics[0].value))
    return {one.name: float(one.value) for one in best.spec.parameter_assignments.assignments}


if __name__ == "__main__":
    server = grpc.server(ThreadPoolExecutor(1))
    rpc.add_SuggestionServicer_to_server(HillClimber(), server)
    server.add_insecure_port(f"{os.environ['POD_IP']}:{os.environ['PORT']}")
    server.start()
    server.wait_for_termination()

"""Two XGBoost versions, from logging to deletion."""

from typing import Any

import merlin
from merlin.autoscaling import AutoscalingPolicy, MetricsType
from merlin.model import ModelType
from merlin.resource_request import ResourceRequest
from session import connect, post, refusal, report, trained


def log(name: str) -> Any:
    with merlin.new_model_version(labels={"size": name}) as version:
        merlin.log_param("size", name)
        merlin.log_metric("error", 0.25)
        merlin.set_tag("data", "diabetes")
        merlin.log_model(model_dir=str(trained(name)))
    return version


def status_of(version: Any) -> list[str]:
    return [endpoint.status.value for endpoint in version.list_endpoint()]


def main() -> None:
    connect("progress", ModelType.XGBOOST)
    model = merlin.active_model()
    small, large = log("small"), log("large")
    facts: dict[str, object] = {
        "default": merlin.get_default_environment().name,
        "logged": [small.get_param("size"), small.get_metric("error"), small.get_tag("data")],
        "labelled": [found.id for found in model.list_version(labels={"size": ["large"]})],
    }

    request = ResourceRequest(1, 2, cpu_request="123m", memory_request="234Mi")
    first = merlin.deploy(small, resource_request=request)
    traffic = merlin.serve_traffic({first: 100})
    answers = [post(first.url), post(traffic.url)]
    facts["serving"] = status_of(small)
    facts["undeploy"] = refusal(lambda: merlin.undeploy(small))
    facts["delete"] = refusal(small.delete_model_version)

    again = merlin.deploy(small, autoscaling_policy=AutoscalingPolicy(MetricsType.RPS, 100))
    kept = again.resource_request
    facts["kept"] = [kept.cpu_request, kept.memory_request, kept.max_replica, again.status.value]
    facts["target"] = again.autoscaling_policy.target_value
    answers += [post(first.url), post(traffic.url)]

    too_much = ResourceRequest(1, 1, cpu_request="9500m", memory_request="1Gi")
    facts["ceiling"] = refusal(lambda: merlin.deploy(large, resource_request=too_much))
    merlin.serve_traffic({merlin.deploy(large): 100})
    merlin.undeploy(small)
    answers.append(post(traffic.url))
    facts["moved"] = status_of(small) + status_of(large)

    merlin.stop_serving_traffic()
    merlin.undeploy(large)
    small.delete_model_version()
    facts["versions"] = [found.id for found in model.list_version()]
    model.delete_model()
    facts["models"] = [found.name for found in merlin.active_project().list_model()]
    report(answers=answers, **facts)


if __name__ == "__main__":
    main()

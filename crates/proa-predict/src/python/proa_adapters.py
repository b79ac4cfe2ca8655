"""Calls each kind of Python model in the way that it expects."""

from __future__ import annotations

import asyncio
import inspect
import json
from typing import Any

from proa_messages import Array, Message, Refusal, Tensors, as_array, datatype_of, to_json


def frame(names: list[str], columns: list[Array]) -> Any:
    import pandas

    return pandas.DataFrame(dict(zip(names, columns, strict=True)))


def table(tensors: Tensors, is_matrix: bool, names: list[str]) -> Any:
    """A data frame if the columns have names, a dictionary if they are wide, or else an array."""
    import numpy

    arrays = [array for _, array in tensors]
    if is_matrix:
        return frame(names, list(arrays[0].reshape(-1, len(names)).T)) if names else arrays[0]
    if any(array.size != len(array) for array in arrays):
        return dict(tensors)
    names = names or [name for name, _ in tensors]
    columns = [array.ravel() for array in arrays]
    return frame(names, columns) if all(names) else numpy.column_stack(columns)


def text_labels(estimator: Any, places: list[int], names: list[str]) -> dict[int, list[str]]:
    """The labels of those of the features at `places` that an encoder reads as text."""
    found: dict[int, list[str]] = {}
    for _, step in getattr(estimator, "steps", []):
        found = text_labels(step, places, names)
        keeps_columns = type(step).__name__ == "SimpleImputer"
        if found or not keeps_columns:
            return found
    for _, part, columns in getattr(estimator, "transformers_", []):
        if isinstance(columns, list) and all(one in names for one in columns):
            found |= text_labels(part, [names.index(one) for one in columns], names)
    for place, labels in zip(places, getattr(estimator, "categories_", []), strict=False):
        if texts := [one for one in labels.tolist() if isinstance(one, str)]:
            found[place] = texts
    return found


class Rows:
    """An object whose methods take rows, as scikit-learn's estimators do."""

    takes_json = False

    def __init__(self, model: Any) -> None:
        self.model = model
        names = ["predict", "predict_proba"] if hasattr(model, "predict") else ["transform"]
        self.methods = {name: getattr(model, name) for name in names if hasattr(model, name)}
        if not self.methods:
            raise Refusal("model", f"it holds a {type(model).__name__}, which has no `predict`")
        self.names = [str(name) for name in getattr(model, "feature_names_in_", [])]
        count = getattr(model, "n_features_in_", None) or len(self.names)
        self.count = int(count) or None

    def describe(self) -> dict[str, Any]:
        outputs = [(name, *self.signature(name)) for name in self.methods]
        labels = text_labels(self.model, list(range(self.count or 0)), self.names)
        features = {"feature_names": self.names, "feature_count": self.count, "labels": labels}
        return features | {"outputs": outputs}

    def signature(self, name: str) -> tuple[str, list[int]]:
        import numpy

        classes = getattr(self.model, "classes_", None)
        # Only scikit-learn's estimators are tried: a user's own class may count its calls.
        if self.count and hasattr(self.model, "get_params") and not hasattr(self.model, "steps"):
            try:
                row = table([("", numpy.zeros((1, self.count)))], True, self.names)
                result = as_array(self.methods[name](row))
                return datatype_of(result), [-1, *result.shape[1:]]
            except Exception:
                pass
        if name == "predict":
            return "FP64" if classes is None else datatype_of(as_array(classes[:1])), [-1]
        return "FP64", [-1, -1 if classes is None else len(classes)]

    def categories(self, rows: Any) -> list[str]:
        """The boosters' own estimators take labels only in columns of this type."""
        library = type(self.model).__module__.split(".")[0]
        if library == "xgboost":
            kinds = self.model.get_booster().feature_types or []
            return [name for name, kind in zip(rows, kinds, strict=False) if kind == "c"]
        return list(rows.select_dtypes(exclude=["number", "bool"])) if library == "lightgbm" else []

    def predict(self, message: Message) -> Tensors:
        tensors = message.tensors
        if self.count and not self.names:
            tensors = [("", array) for _, array in tensors]
        rows = table(tensors, message.head["is_matrix"], self.names)
        (_, first), *others = tensors
        is_one_text = not others and first.dtype == object and first.size == len(first)
        if is_one_text and not self.count and hasattr(self.model, "get_params"):
            # A vectorizer would take a frame's names for the documents.
            rows = first.ravel()
        elif hasattr(rows, "columns"):
            rows = rows.astype(dict.fromkeys(self.categories(rows), "category"))
        return [(name, self.methods[name](rows)) for name in message.head["outputs"]]


class Requests:
    """A class that reads a whole request and writes the whole reply."""

    takes_json = True

    def __init__(self, model: Any) -> None:
        self.model = model

    def describe(self) -> dict[str, Any]:
        return {"feature_names": [], "feature_count": None, "labels": {}, "outputs": []}

    def call(self, request: Any, headers: dict[str, str]) -> Any:
        reply = self.model.predict(
            None, {"__INPUT__": request, "__EXTRA_ARGS__": {"headers": headers}}
        )
        return getattr(reply, "http_response", reply)

    def predict_json(self, message: Message) -> bytes:
        try:
            request = json.loads(message.body)
        except (ValueError, RecursionError) as error:
            raise Refusal("input", f"the body is not JSON: {error}") from None
        reply = self.call(request, dict(message.head["headers"]))
        return to_json(reply.to_dict() if hasattr(reply, "outputs") else reply)

    def predict(self, message: Message) -> Tensors:
        rows = table(message.tensors, message.head["is_matrix"], [])
        return predictions(self.call(json.loads(to_json({"instances": rows})), {}))


def predictions(reply: Any) -> Tensors:
    if not isinstance(reply, dict) or "predictions" not in reply:
        raise Refusal("failure", "the model's reply has no `predictions`; call it over V1")
    return [("predict", reply["predictions"])]


class KServe(Requests):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        if not model.ready:
            self.finish(model.load())

    def finish(self, result: Any) -> Any:
        return self.loop.run_until_complete(result) if inspect.isawaitable(result) else result

    def call(self, request: Any, headers: dict[str, str]) -> Any:
        reply = self.finish(self.model(request, headers=headers))
        # Later releases give the reply's headers too.
        return reply[0] if isinstance(reply, tuple) else reply

    def predict(self, message: Message) -> Tensors:
        from kserve import InferInput, InferRequest

        inputs = []
        for name, array in message.tensors:
            inputs.append(InferInput(name, list(array.shape), datatype_of(array)))
            inputs[-1].set_data_from_numpy(array, binary_data=False)
        reply = self.call(InferRequest(self.model.name, inputs), {})
        if not hasattr(reply, "outputs"):
            return predictions(reply)
        given = {output.name: output.as_numpy() for output in reply.outputs}
        for name in message.head["outputs"]:
            if name not in given:
                raise Refusal("input", f"outputs: the model has no `{name}`")
        return [(name, given[name]) for name in message.head["outputs"] or given]

"""scikit-learn, ONNX and users' Python classes answer as they do by themselves."""

import joblib
import numpy
import onnxruntime
import pytest
import sklearn
import xgboost
from model_data import assert_close, data, records, with_categories
from model_harness import Server, refusal, tensor
from skl2onnx import to_onnx
from sklearn import ensemble, linear_model, svm
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
WINES = numpy.array(["barolo", "grignolino", "barbera"])
FEW = {"n_estimators": 15, "random_state": 0}


def assert_parity(tmp_path, model, rows, is_native):
    joblib.dump(model, path := tmp_path / "model.joblib")
    with Server(path) as server:
        assert ("runs on proa's own evaluator" in server.log) == is_native, server.log
        assert_close(server.predict(records(rows)), model.predict(rows))
        assert_close(server.predict(records(rows[:1])), model.predict(rows[:1]))
        if hasattr(model, "predict_proba") and all(kind == "float64" for kind in rows.dtypes):
            outputs = server.infer(tensor(rows.to_numpy()), outputs=["predict_proba"])
            assert_close(outputs["predict_proba"]["data"], model.predict_proba(rows))


@pytest.mark.parametrize(
    "model, task, gaps, is_native",
    [
        (DecisionTreeRegressor(random_state=0), "regression", True, True),
        (ensemble.RandomForestClassifier(**FEW), "classes", True, True),
        (ensemble.ExtraTreesRegressor(**FEW), "regression", False, True),
        (ensemble.GradientBoostingClassifier(**FEW), "classes", False, True),
        (ensemble.GradientBoostingRegressor(n_iter_no_change=3), "regression", False, True),
        (ensemble.HistGradientBoostingClassifier(early_stopping=True), "binary", True, True),
        (linear_model.Ridge(), "regression", False, True),
        (linear_model.LogisticRegression(), "binary", False, True),
        (linear_model.LogisticRegression(), "classes", False, True),
        # It looks linear, and its probabilities are not a softmax.
        (linear_model.SGDClassifier("modified_huber", random_state=0), "classes", False, False),
        (make_pipeline(StandardScaler(), svm.SVC()), "classes", False, False),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_scikit_learn(tmp_path, model, task, gaps, is_native):
    rows, targets = data(task, gaps)
    model.fit(rows, WINES[targets] if task == "classes" else targets)
    assert_parity(tmp_path, model, rows, is_native)


def test_scikit_learn_with_categories(tmp_path):
    rows, targets = with_categories("regression")
    model = ensemble.HistGradientBoostingRegressor(max_iter=20, categorical_features="from_dtype")
    assert_parity(tmp_path, model.fit(rows, targets), rows, is_native=True)

    rows = rows.dropna()
    words = make_column_transformer((OneHotEncoder(), ["bmi"]), remainder="passthrough")
    model = make_pipeline(words, linear_model.Ridge()).fit(rows, targets[rows.index])
    assert_parity(tmp_path, model, rows, is_native=False)


def test_a_pipeline_of_text_and_a_boosters_own_estimator(tmp_path):
    texts = ["good wine", "bad wine", "very good"]
    model = make_pipeline(TfidfVectorizer(), linear_model.Ridge()).fit(texts, [3, 1, 5])
    joblib.dump(model, tmp_path / "model.joblib")
    with Server(tmp_path) as server:
        for instances in texts, [{"text": text} for text in texts]:
            assert_close(server.predict(instances), model.predict(texts))

    rows, targets = with_categories("regression")
    model = xgboost.XGBRegressor(n_estimators=5, enable_categorical=True)
    rows = rows.dropna()
    assert_parity(tmp_path, model.fit(rows, targets[rows.index]), rows, is_native=False)


def test_a_value_that_scikit_learn_refuses_is_refused_and_probabilities_can_be_the_default(
    tmp_path,
):
    rows, targets = data("classes")
    model = linear_model.LogisticRegression().fit(rows, targets)
    joblib.dump(model, tmp_path / "model.joblib")
    with Server(tmp_path, env={"PREDICT_PROBA": "true"}) as server:
        assert_close(server.predict(rows.to_numpy()), model.predict_proba(rows))
        gap = records(rows[:1])[0] | {"hue": None}
        assert "hue" in server.v1({"instances": [gap]}, status=400)["error"]


def test_a_model_of_another_scikit_learn_names_both_versions(tmp_path):
    joblib.dump(linear_model.Ridge().fit(*data("regression")), path := tmp_path / "model.joblib")
    installed = sklearn.__version__
    saved = "0.1".ljust(len(installed) - 2, "1") + ".0"
    path.write_bytes(path.read_bytes().replace(installed.encode(), saved.encode()))
    said = refusal(path)
    assert saved in said and installed in said


@pytest.fixture(scope="session")
def runtime(tmp_path_factory):
    """One state directory, so that ONNX Runtime is fetched once."""
    return {"PROA_HOME": tmp_path_factory.mktemp("home")}


def test_onnx(tmp_path, runtime):
    for model, task, options in [
        (ensemble.GradientBoostingRegressor(**FEW), "regression", None),
        (linear_model.LogisticRegression(), "binary", {"zipmap": False}),
        (ensemble.RandomForestClassifier(**FEW), "classes", {"zipmap": True}),
    ]:
        rows, targets = data(task)
        rows = rows.to_numpy("float32")
        model.fit(rows, WINES[targets] if task == "classes" else targets)
        path = tmp_path / f"{task}.onnx"
        path.write_bytes(to_onnx(model, rows, options=options).SerializeToString())
        session = onnxruntime.InferenceSession(path)
        expected = session.run(None, {"X": rows})
        with Server(path, env=runtime) as server:
            assert_close(server.predict(rows), expected[0])
            (declared,) = server.metadata()["inputs"]
            assert declared == {"name": "X", "datatype": "FP32", "shape": [-1, rows.shape[1]]}
            outputs = server.infer(tensor(rows, "X", "FP32"))
            for output, values in zip(session.get_outputs(), expected, strict=True):
                if isinstance(values, list):
                    values = [[row[label] for label in sorted(row)] for row in values]
                assert_close(outputs[output.name]["data"], values)
            assert "`X`" in server.v2({"inputs": [tensor([[1.0]], "X")]}, status=400)["error"]

    path.write_bytes(path.read_bytes()[:500])
    assert path.name in refusal(path, env=runtime)


def test_onnx_with_a_named_input_for_each_column(tmp_path, runtime):
    rows, targets = with_categories("regression")
    rows = rows[["age", "bmi"]].dropna().astype({"age": "float32", "bmi": str})
    words = make_column_transformer((OneHotEncoder(), ["bmi"]), remainder="passthrough")
    model = make_pipeline(words, linear_model.Ridge()).fit(rows, targets[rows.index])
    (path := tmp_path / "model.onnx").write_bytes(to_onnx(model, rows).SerializeToString())
    columns = {name: rows[[name]].to_numpy() for name in rows}
    with Server(path, env=runtime) as server:
        (expected,) = onnxruntime.InferenceSession(path).run(None, columns)
        assert_close(server.predict(records(rows)), expected)
        assert "bmi" in server.v1({"instances": [{"age": 1}]}, status=400)["error"]


def test_a_class_of_kserve_reads_the_whole_request(tmp_path):
    (tmp_path / "own.py").write_text(
        "import kserve\n"
        "class Echo(kserve.Model):\n"
        "    def load(self):\n"
        "        self.ready, self.factor = True, 3\n"
        "    async def predict(self, payload, headers=None):\n"
        "        return {'name': self.name, 'scaled': payload['value'] * self.factor}\n"
    )
    with Server(tmp_path / "own.py") as server:
        assert server.v1({"value": 14}) == {"name": "m", "scaled": 42}
        assert "value" in server.v1({}, status=500)["error"]


def test_a_class_that_cannot_be_loaded_says_why(tmp_path):
    path, method = tmp_path / "own.py", "    def predict(self, rows): return rows\n"
    path.write_text(f"class One:\n{method}class Two:\n{method}")
    assert "One, Two" in refusal(path)
    with Server(f"{path}:Two") as server:
        assert server.predict([[1, 2]]) == [[1, 2]]

    path.write_text("import no_such_package\n")
    assert "no_such_package" in refusal(path)

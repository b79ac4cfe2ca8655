"""Real data for the models of the parity tests, with gaps and categories."""

import functools

import numpy
import pandas
import pytest
from sklearn import datasets

LOADERS = {
    "regression": datasets.load_diabetes,
    "binary": datasets.load_breast_cancer,
    "classes": datasets.load_wine,
}


@functools.cache
def data(task, gaps=False):
    """A frame and its targets. With `gaps`, a tenth of the values are missing."""
    rows, targets = LOADERS[task](return_X_y=True, as_frame=True)
    rows.columns = [name.replace("/", "_") for name in rows.columns]
    if gaps:
        rows = rows.mask(numpy.random.default_rng(0).random(rows.shape) < 0.1)
    return rows, targets


def with_categories(task):
    """Two columns become categories, one of text and one of numbers, in an order of their own."""
    rows, targets = data(task, gaps=True)
    rows, (first, second) = rows.copy(), rows.columns[2:4]
    words = list("qwertyuiopas")
    rows[first] = pandas.qcut(rows[first], len(words), labels=words).astype(object)
    rows[second] = pandas.qcut(rows[second], 6, labels=[50, 7, 31, 2, 19, 11]).astype(object)
    return rows.astype({first: "category", second: "category"}), targets


def records(frame):
    """V1 instances with named columns, in reverse order."""
    reversed_columns = frame[frame.columns[::-1]].astype(object)
    return reversed_columns.where(reversed_columns.notna(), None).to_dict("records")


def assert_close(got, expected):
    expected = numpy.asarray(expected)
    got = numpy.asarray(got).reshape(expected.shape)
    if expected.dtype.kind in "OUb":
        assert got.tolist() == expected.tolist()
    else:
        assert got == pytest.approx(expected, rel=1e-5, abs=1e-7)

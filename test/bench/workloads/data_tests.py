"""A small project's test suite: 240 short tests of data frames, arrays, JSON and regular expressions."""
import json
import re

import numpy as np
import pandas as pd
import pytest

each = pytest.mark.parametrize("size", range(1000, 61000, 1000))


@each
def test_groups(size):
    frame = pd.DataFrame({"key": np.arange(size) % 97, "name": [f"item {i}" for i in range(size)]})
    assert len(frame.merge(frame.groupby("key").size().rename("n").reset_index(), on="key")) == size


@each
def test_arrays(size):
    values = np.arange(size * 10.0)
    assert sum(float(part.std()) for part in np.array_split(values, 200)) > 0


@each
def test_json(size):
    records = [{"id": i, "tags": ["a", "b"], "text": "x" * (i % 900)} for i in range(size // 5)]
    assert json.loads(json.dumps(records)) == records


@each
def test_words(size):
    assert len([re.sub(r"\d+", "#", f"line {i} of {size}") for i in range(size // 4)]) == size // 4

"""Every estimator and feature, in every format: all public results, and the declared fields."""

import io
import warnings
import zipfile
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import BaseEstimator
from write_model_files import CASES, FOLDER, expected, fitted, results

import xgcca
from xgcca.saving.archive import FORMAT
from xgcca.saving.fields import ESTIMATORS, RECORDS

KEPT = sorted(FOLDER.glob("*/*.xgcca"))


def differences(found, wanted, path=""):
    """Where `found` departs from `wanted`. It may hold more: later versions add results."""
    if isinstance(wanted, dict) and isinstance(found, dict):
        for key in wanted:
            own = found.get(key, "nothing")
            yield from differences(own, wanted[key], f"{path}.{key}")
    elif isinstance(wanted, list) and isinstance(found, list) and len(found) == len(wanted):
        for place, pair in enumerate(zip(found, wanted, strict=True)):
            yield from differences(*pair, f"{path}[{place}]")
    elif isinstance(wanted, float) and isinstance(found, float):
        # A further batch is solved to `tol`, and one case is in single precision.
        slack = 1e-5 if "continued" in path or "weighted" in path else 1e-9
        if found != pytest.approx(wanted, rel=slack, abs=slack, nan_ok=True):
            yield f"{path}: {found} for {wanted}"
    elif found != wanted:
        yield f"{path}: {found!r:.60} for {wanted!r:.60}"


@pytest.mark.parametrize("path", KEPT, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_kept_file_opens_with_all_its_results(path):
    found = results(path.stem, xgcca.load(path))
    assert list(differences(found, expected(path), path.stem))[:5] == []


def test_every_estimator_has_kept_files():
    public = [getattr(xgcca, name) for name in xgcca.__all__]
    estimators = {own for own in public if isinstance(own, type) and issubclass(own, BaseEstimator)}
    assert estimators == {cls for cls, *_ in ESTIMATORS.values()}
    assert estimators == {type(model) for model, *_ in CASES.values()}
    assert len([path for path in KEPT if path.parent.name == "format-1"]) == 26
    assert FORMAT == 2


@pytest.mark.parametrize("name", CASES)
def test_a_loaded_model_is_the_saved_one(name, tmp_path):
    with warnings.catch_warnings(action="ignore"):
        model = fitted(name)
    xgcca.save(model, tmp_path / "model")
    loaded = xgcca.load(tmp_path / "model")
    assert repr(loaded) == repr(model)
    assert list(differences(results(name, loaded), results(name, model), name))[:5] == []


@pytest.mark.parametrize("name", RECORDS)
def test_no_field_of_a_record_is_left_out(name):
    cls, forms = RECORDS[name]
    assert set(forms) == {field.name for field in fields(cls)}


def documented_fields():
    lines = [
        f"| `{name}` | " + ", ".join(f"`{field}` {form}" for field, form in forms.items()) + " |"
        for name, (_, forms) in RECORDS.items()
    ]
    text = "\n".join(["| Record | Fields, each with its form |", "|---|---|", *lines])
    return text.replace("[", "\\[").replace("_]", "\\_]").replace("_,", "\\_,")


def test_the_manual_lists_the_fields():
    assert documented_fields() in (Path(__file__).parents[2] / "docs/saving.md").read_text("utf-8")


@pytest.mark.parametrize(
    "name", ["rgcca-superblock", "mgcca", "ngcano-ordinal", "search-classifier"]
)
def test_an_array_of_another_shape_is_refused(name, tmp_path):
    """Each array in turn gets one more axis, and then one more entry along its longest."""
    with zipfile.ZipFile(FOLDER / "format-1" / f"{name}.xgcca") as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    loaded, n_tried = [], 0
    for member in list(members)[1:]:
        array = np.load(io.BytesIO(members[member]))
        longest = np.argmax(array.shape)
        longer = np.concatenate([array, array.take([0], longest)], longest)
        for change, wrong in [("axis", array[None]), ("entry", longer)]:
            np.save(content := io.BytesIO(), wrong)
            with zipfile.ZipFile(tmp_path / "bad", "w") as archive:
                for own, data in (members | {member: content.getvalue()}).items():
                    archive.writestr(own, data)
            n_tried += 1
            try:
                model = xgcca.load(tmp_path / "bad")
            except ValueError:
                continue
            # The length of a history is tied to nothing else.
            history = getattr(model, "history_", [])
            own = history if isinstance(history, list) else [history]
            if not any(np.array_equal(wrong, values) for values in own):
                loaded.append((member, change, array.shape))
    assert n_tried > 40
    assert loaded == []

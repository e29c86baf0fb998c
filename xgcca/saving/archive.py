"""Model files: a ZIP archive of one JSON document and NumPy arrays, with no pickles."""

import json
import os
import shutil
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
from sklearn.utils.validation import check_is_fitted

from xgcca.saving.consistency import check_estimator
from xgcca.saving.migration import complete_format_1, from_format_1
from xgcca.saving.values import FileDecoder, FileEncoder, is_estimator
from xgcca_backends import Array

FORMAT = 2
_DOCUMENT = "xgcca.json"
_MALFORMED = (
    zipfile.BadZipFile,
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted model to a file that runs no code when it is loaded.

    The file appears whole or not at all: a failure leaves an earlier file as it was. Like the
    model, it holds the training rows' scores and labels.

    Parameters
    ----------
    model : estimator
        A fitted xgcca estimator, on any backend.
    path : str or path-like
        Used as it is; ".xgcca" is the usual suffix.

    Raises
    ------
    TypeError
        If the model holds something other than data, such as a function given as a setting.

    Examples
    --------
    >>> import pathlib, tempfile, xgcca
    >>> model = xgcca.GCCA().fit(xgcca.datasets.make_linear().blocks)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     xgcca.save(model, pathlib.Path(folder, "model.xgcca"))
    """
    if not is_estimator(model):
        raise TypeError(
            f"save(model, path) takes one of xgcca's own estimators, not a {type(model).__name__}."
        )
    check_is_fitted(model)
    encoder = FileEncoder()
    document = json.dumps({"format": FORMAT, "model": encoder.encode(model, type(model).__name__)})
    try:
        _model(json.loads(document), encoder.arrays.__getitem__, None)
    except _MALFORMED as error:
        raise TypeError(f"The model cannot be saved, since it would not load: {error}") from error
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid4().hex}.part")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            _write_archive(file, document, encoder.arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def _write_archive(file: Any, document: str, arrays: list[Array]) -> None:
    # A bare ZipInfo has a fixed date, so equal models give equal files.
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), document)
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def load(path: str | os.PathLike[str], *, backend: str | None = None) -> Any:
    """Read a model that `save` wrote. It needs no GPU, wherever it was fitted.

    Parameters
    ----------
    path : str or path-like
    backend : str, optional
        The loaded model's `backend`. By default it computes where its input lives.

    Returns
    -------
    estimator
        Fitted, with its arrays in NumPy.

    Raises
    ------
    ValueError
        If the file is damaged, is not a model file, or has a newer format.

    Examples
    --------
    >>> import pathlib, tempfile, xgcca
    >>> model = xgcca.GCCA(2).fit(xgcca.datasets.make_linear().blocks)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     xgcca.save(model, path := pathlib.Path(folder, "model.xgcca"))
    ...     xgcca.load(path).variates_.shape
    (200, 2)
    """
    name = repr(os.fspath(path))
    with open(path, "rb") as file:
        # The document is the first member, so its name shows even in a file that was cut short.
        head = file.read(30 + len(_DOCUMENT))
        if not (head.startswith(b"PK") and head.endswith(_DOCUMENT.encode())):
            raise ValueError(f"{name} is not an xgcca model file. Write one with xgcca.save.")
        try:
            with zipfile.ZipFile(file) as archive:
                document = json.loads(_member(archive, _DOCUMENT).read())
                if (version := document["format"]) <= FORMAT:
                    return _model(document, partial(_read_array, archive), backend)
        except _MALFORMED as error:
            raise ValueError(
                f"The model file {name} is truncated or damaged ({error}). Copy or save it again."
            ) from error
    raise ValueError(
        f"The model file {name} has format {version}, and this version of xgcca reads up to "
        f"format {FORMAT}. Upgrade xgcca."
    )


def _model(document: Any, read_array: Callable[[int], Array], backend: str | None) -> Any:
    decode = FileDecoder(read_array, backend).decode
    if document["format"] == 1:
        complete_format_1(model := decode(from_format_1(document["model"])))
    else:
        model = decode(document["model"])
    check_estimator(model)
    return model


def _member(archive: zipfile.ZipFile, name: str) -> Any:
    # Without compression, a file cannot ask for more memory than its own size.
    if archive.getinfo(name).compress_type != zipfile.ZIP_STORED:
        raise ValueError(f"{name} is compressed")
    return archive.open(name)


def _read_array(archive: zipfile.ZipFile, number: int) -> Array:
    with _member(archive, f"{number}.npy") as member:
        try:
            array = np.lib.format.read_array(member, allow_pickle=False)
        except MemoryError:
            raise ValueError(f"array {number} claims more memory than there is") from None
        # Reading to the end makes ZIP compare the checksum.
        if member.read(1):
            raise ValueError(f"array {number} is longer than its shape")
        return array

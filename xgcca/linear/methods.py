"""The named methods: each is RGCCA with some settings fixed."""

from copy import deepcopy
from typing import Any, NamedTuple


class NamedMethod(NamedTuple):
    fixed: dict[str, Any]
    n_blocks: int | None = None
    superblock_tau: float = 1.0
    superblock_is_sparse: bool = False
    is_supervised: bool = False


_DENSE = {"sparsity": None, "n_nonzero": None}
_SPARSE = {"tau": 1.0}
# Weak links between the blocks put telling the classes apart first.
_DIABLO_DESIGN = 0.1


def _network(scheme: str, tau: float, connection: str, deflation: str = "scores") -> dict[str, Any]:
    return _DENSE | {
        "scheme": scheme,
        "tau": tau,
        "connection": connection,
        "deflation": deflation,
        "superblock": False,
        "response": None,
    }


def _star(scheme: str, tau: float, deflation: str = "scores", **more: Any) -> dict[str, Any]:
    return (
        _network(scheme, tau, "pairs", deflation) | {"connection": None, "superblock": True} | more
    )


def _regression(tau: Any) -> dict[str, Any]:
    # The response is the second block, which `y` may supply.
    return _network("horst", tau, "pairs") | {"connection": None}


def _sparse(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name not in _DENSE}


_BY_NAMES = {
    "rgcca": NamedMethod(_DENSE),
    "sgcca": NamedMethod(_SPARSE),
    "diablo": NamedMethod(
        _SPARSE
        | {"scheme": "horst", "scale_block": None, "deflation": "scores", "superblock": False},
        is_supervised=True,
    ),
    "pca": NamedMethod(_star("horst", 1.0), n_blocks=1),
    "spca": NamedMethod(_sparse(_star("horst", 1.0)), n_blocks=1, superblock_is_sparse=True),
    "pls": NamedMethod(_regression(1.0), n_blocks=2),
    "spls": NamedMethod(_sparse(_regression(1.0)), n_blocks=2),
    "ra": NamedMethod(_regression([1.0, 0.0]), n_blocks=2),
    "cca": NamedMethod(_network("horst", 0.0, "pairs"), n_blocks=2),
    "ifa": NamedMethod(_network("horst", 1.0, "pairs"), n_blocks=2),
    "gcca maxvar maxvar-b": NamedMethod(_star("factorial", 0.0, "superblock"), superblock_tau=0.0),
    "maxvar-a cpca-2": NamedMethod(_star("factorial", 1.0), superblock_tau=0.0),
    "mfa": NamedMethod(_star("factorial", 1.0, scale_block="lambda1")),
    "mcia mcoa": NamedMethod(
        _star("factorial", 1.0, "weights", scale_block="inertia"), superblock_tau=0.0
    ),
    "cpca-1": NamedMethod(_star("horst", 1.0), superblock_tau=0.0),
    "cpca-4 hpca": NamedMethod(_star("quartic", 1.0), superblock_tau=0.0),
    "maxbet": NamedMethod(_network("horst", 1.0, "all", "weights")),
    "maxbet-b": NamedMethod(_network("factorial", 1.0, "all", "weights")),
    "maxdiff": NamedMethod(_network("horst", 1.0, "pairs", "weights")),
    "maxdiff-b": NamedMethod(_network("factorial", 1.0, "pairs", "weights")),
    "sumcor": NamedMethod(_network("horst", 0.0, "pairs")),
    "ssqcor": NamedMethod(_network("factorial", 0.0, "pairs")),
    "sabscor": NamedMethod(_network("centroid", 0.0, "pairs")),
    "sumcov-1": NamedMethod(_network("horst", 1.0, "all")),
    "sumcov sumcov-2": NamedMethod(_network("horst", 1.0, "pairs")),
    "ssqcov-1": NamedMethod(_network("factorial", 1.0, "all")),
    "ssqcov ssqcov-2": NamedMethod(_network("factorial", 1.0, "pairs")),
    "sabscov-1": NamedMethod(_network("centroid", 1.0, "all")),
    "sabscov-2": NamedMethod(_network("centroid", 1.0, "pairs")),
}
METHODS = {name: method for names, method in _BY_NAMES.items() for name in names.split()}
SECOND_IS_RESPONSE = ("pls", "spls", "ra")


def named_method(name: Any, settings: dict[str, Any]) -> NamedMethod:
    """The method of that name, if `settings` leave alone what it fixes."""
    if not isinstance(name, str) or name not in METHODS:
        raise ValueError(
            f"The method {name!r} is unknown. Use one of {', '.join(sorted(METHODS))}."
        )
    method = METHODS[name]
    for setting, fixed in method.fixed.items():
        given = settings.get(setting, fixed)
        if not isinstance(given, str | int | float | list | None) or given != fixed:
            raise ValueError(
                f"The method {name!r} fixes {setting}={fixed!r}, but {given!r} was given. Build it "
                f"with from_method({name!r}) and leave {setting} out, or set everything yourself."
            )
    return method


def method_settings(name: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """The estimator's settings. `design` is mixOmics' word for `connection`."""
    settings = dict(arguments)
    if "design" in settings:
        if "connection" in settings:
            raise ValueError("design is another name for connection. Give only one of them.")
        settings["connection"] = settings.pop("design")
    if name == "diablo":
        settings.setdefault("connection", _DIABLO_DESIGN)
    return deepcopy(named_method(name, settings).fixed | settings)

import matplotlib.pyplot as plt
import pytest


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """An empty working directory, and figures that need no screen and are closed afterwards."""
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield tmp_path
    plt.close("all")

"""The MGCCA paper's study of a moisturizer, on simulated spectra whose truth is known.

Thirteen volunteers have one treated and one untreated arm. Each arm gives a Raman spectrum of 751
wavenumbers at 7 depths, at 5 times: five tensors of 26 × 751 × 7. No model is told which arm is
which.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

import xgcca

figures = Path("figures")
figures.mkdir(exist_ok=True)

study = xgcca.datasets.make_raman()
axes = {"wavenumber": study.wavenumbers, "depth": study.depths}
spectra = xgcca.Blocks(
    {time: xr.DataArray(x, dims=["arm", *axes], coords=axes) for time, x in study.blocks.items()}
)
unfolded = xgcca.Blocks({time: x.reshape(len(x), -1) for time, x in study.blocks.items()})
truth = np.outer(study.band, study.profile).ravel()

smooth = {"wavenumber": 100.0}
candidates = {
    "RGCCA, unfolded": (xgcca.RGCCA(scale=False), unfolded),
    "MGCCA": (xgcca.MGCCA(), spectra),
    "MGCCA, smooth": (xgcca.MGCCA(smoothness=smooth), spectra),
    "MGCCA, smooth and sparse": (
        xgcca.MGCCA(smoothness=smooth, sparsity={"wavenumber": 0.45}),
        spectra,
    ),
}


def recovery(model):
    """The cosine between the weights and the true effect, averaged over the five times."""
    weights = np.array([np.ravel(own) for own in model.weights_.values()])
    return np.mean(abs(weights @ truth) / np.linalg.norm(weights, axis=1))


def separation(model, blocks):
    """How well the scores of five unseen volunteers tell their arms apart, as a correlation."""
    train, test = study.volunteers < 8, study.volunteers >= 8
    scores = np.asarray(model.fit(blocks[train]).transform(blocks))
    # Training arms fix each time's sign, so the test arms can come out negative.
    signs = np.sign((study.treated[train] - 0.5) @ scores[train])
    return np.corrcoef(scores[test] @ signs, study.treated[test])[0, 1]


print(f"{'':26}{'cosine with the truth':>22}{'held-out separation':>22}")
for name, (model, blocks) in candidates.items():
    held_out = separation(model, blocks)
    print(f"{name:26}{recovery(model.fit(blocks)):22.2f}{held_out:22.2f}")

# The two arms of a volunteer are not independent: they are drawn together.
model = candidates["MGCCA, smooth"][0]
draws = xgcca.bootstrap(model, spectra, n_resamples=50, groups=study.volunteers, random_state=0)
band = draws.factors["1 h"]["wavenumber"].estimate.squeeze("component")
peak = float(abs(band).idxmax())
true_peak = study.wavenumbers[study.band.argmax()]
print(f"\nAfter 1 h the weights peak at {peak:.0f} cm⁻¹; the water band peaks at {true_peak:.0f}.")
print(
    "The curves point up by convention: no model knows which arms were treated.\n"
    "Every model tells the arms apart. What the structure buys is weights that can be read.\n"
    "The simulated effect is one smooth band times one depth profile, which is just what these\n"
    "models assume, and the smoothness and sparsity were set by eye. Real spectra will gain less."
)

# The paper's figure 1: an untreated and a treated arm; then the factors, as published and with
# smoothness and intervals.
figure, (arms, *grid) = plt.subplots(3, 2, figsize=(12, 10.5), layout="constrained")
for ax, treated in zip(arms, [False, True], strict=True):
    xgcca.plot.landscape(model, "1 h", data=spectra, row=np.argmax(study.treated == treated), ax=ax)
    ax.set_title("a treated arm" if treated else "an untreated arm")
for fit, (left, right) in zip([candidates["MGCCA"][0], draws], grid, strict=True):
    xgcca.plot.factors(fit, "wavenumber", ax=left).set_xlabel("wavenumber (cm⁻¹)")
    xgcca.plot.factors(fit, "depth", ax=right).set_xlabel("depth (µm)")
grid[0][0].set_title("MGCCA")
grid[1][0].set_title("MGCCA with smoothness")
figure.savefig(figures / "raman.png")

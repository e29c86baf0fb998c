"""A simulated study of skin by Raman spectroscopy, in the design of the MGCCA paper."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from xgcca.datasets.common import Floats, Seed, check_counts, with_noise


@dataclass(frozen=True)
class RamanStudy:
    """Simulated spectra of treated and untreated arms, and what the treatment does.

    Attributes
    ----------
    blocks : dict of arrays, each (2 n_volunteers, 751, 7)
        Arms × wavenumbers × depths, by time since the treatment.
    treated : boolean array (2 n_volunteers,)
        Whether the arm got the moisturizer.
    volunteers : integer array (2 n_volunteers,)
        Whose arm it is: the `groups` of any resampling.
    wavenumbers : array (751,)
        Raman shift in cm⁻¹.
    depths : array (7,)
        Depth in the skin, in µm.
    band : array (751,)
        The water band, the only part of the spectrum that the treatment changes. Unit norm.
    profile : array (7,)
        How that change falls off with depth. Unit norm.

    Examples
    --------
    >>> from xgcca.datasets import make_raman
    >>> study = make_raman()
    >>> int(study.treated.sum()), float(study.wavenumbers[study.band.argmax()])
    (13, 3404.0)
    """

    blocks: dict[str, Floats]
    treated: NDArray[np.bool_]
    volunteers: NDArray[np.int64]
    wavenumbers: Floats
    depths: Floats
    band: Floats
    profile: Floats


def make_raman(n_volunteers: int = 13, *, noise: float = 1.0, random_state: Seed = 0) -> RamanStudy:
    """Raman spectra of skin at seven depths and five times after a moisturizer on one arm.

    The design is that of the study in the MGCCA paper; the numbers are simulated. A spectrum
    holds the C–H bands of lipids and proteins, the O–H band of water, which grows with depth,
    and a sloping background. Both arms of a volunteer share their levels of the three. The
    treatment adds water near the surface, and wears off with time.

    Parameters
    ----------
    n_volunteers : int
        Each gives two rows, the untreated arm first.
    noise : float
        Standard deviation of the detector noise. The tallest band is about 10 high, and the
        treatment adds at most 1.3 to a cell.
    random_state : int, Generator or None
        The seed.

    Returns
    -------
    RamanStudy
        Five blocks of (2 n_volunteers, 751, 7), with the truth and the coordinates.

    Examples
    --------
    >>> from xgcca.datasets import make_raman
    >>> study = make_raman()
    >>> list(study.blocks), study.blocks["1 h"].shape
    (['1 h', '2 h', '4 h', '8 h', '24 h'], (26, 751, 7))
    """
    check_counts(1, n_volunteers=[n_volunteers])
    rng = np.random.default_rng(random_state)
    wavenumbers, depths = np.linspace(2500, 4000, 751), np.linspace(0, 24, 7)

    def bands(*peaks: tuple[float, float, float]) -> Floats:
        centre, width, height = np.transpose(peaks)
        shapes = np.exp(-0.5 * ((wavenumbers[:, None] - centre) / width) ** 2)
        return np.asarray(shapes @ height)

    lipid = bands((2850, 11, 4.5), (2882, 13, 6.0), (2725, 14, 0.5))
    protein = bands((2935, 24, 9.0), (2980, 14, 2.0), (3062, 16, 1.0), (3310, 45, 1.0))
    water = bands((3250, 60, 3.2), (3410, 70, 4.5))
    constituents = np.stack(
        [
            np.outer(lipid, 0.6 + 0.4 * np.exp(-depths / 8)),
            np.outer(protein, np.exp(-depths / 120)),
            np.outer(water, 0.45 + 0.55 / (1 + np.exp(-(depths - 12) / 4))),
        ]
    )
    background = np.outer(np.linspace(1.5, 0.5, 751), np.ones(7))
    band, profile = water / np.linalg.norm(water), np.exp(-0.5 * ((depths - 3) / 6) ** 2)
    profile /= np.linalg.norm(profile)

    volunteers = np.repeat(np.arange(n_volunteers), 2)
    treated = np.tile([False, True], n_volunteers)
    levels = 1 + rng.normal(0, [0.04, 0.02, 0.012], (n_volunteers, 3))[volunteers]
    response = treated * rng.normal(1, 0.1, n_volunteers)[volunteers]
    blocks = {}
    for time, effect in {"1 h": 20, "2 h": 21, "4 h": 19, "8 h": 17, "24 h": 14}.items():
        spectra = np.tensordot(levels, constituents, 1)
        spectra += np.multiply.outer(rng.normal(1, 0.03, treated.size), background)
        spectra += np.multiply.outer(effect * response, np.outer(band, profile))
        blocks[time] = with_noise(rng, spectra, noise)
    return RamanStudy(blocks, treated, volunteers, wavenumbers, depths, band, profile)

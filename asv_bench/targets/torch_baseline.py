"""The strongest NGCANO that a user could write in PyTorch, to measure xgcca against.

The same networks, batched over blocks, in float32. The loss comes from the small Gram matrix of
the whitened outputs. Each optimiser gets the whole time budget, and the best state of any counts.
"""

from itertools import cycle
from time import perf_counter

import torch

from asv_bench.benchmarks.real_views import total_correlation

OPTIMISERS = {"Adam 0.01": (0.01, 512), "Adam 0.05": (0.05, 1024), "L-BFGS": None}
# States are scored this many times in a run, with the clock stopped.
_CHECKS = 20


def _layers(n_blocks, n_inputs, n_units, n_components, seed, device):
    generator = torch.Generator().manual_seed(seed)
    shapes = [(n_inputs, n_units), (1, n_units), (n_units, n_components)]
    bounds = [n_inputs**-0.5, n_inputs**-0.5, n_units**-0.5]
    return [
        (bound * (2 * torch.rand(n_blocks, *shape, generator=generator) - 1))
        .to(device)
        .requires_grad_()
        for shape, bound in zip(shapes, bounds, strict=True)
    ]


def _outputs(layers, inputs):
    first, bias, last = layers
    return torch.sigmoid(torch.baddbmm(bias, inputs, first)) @ last


def _homogeneity(outputs):
    n_blocks, n_rows, n_components = outputs.shape
    joined = outputs.permute(0, 2, 1).reshape(-1, n_rows)
    joined = joined - joined.mean(dim=1, keepdim=True)
    covariance = (joined @ joined.T / n_rows).double()
    own = covariance.view(n_blocks, n_components, n_blocks, n_components).diagonal(dim1=0, dim2=2)
    ridge = 1e-9 * torch.eye(n_components, dtype=torch.float64, device=outputs.device)
    whitening = torch.block_diag(
        *torch.linalg.inv(torch.linalg.cholesky(own.permute(2, 0, 1) + ridge))
    )
    eigenvalues = torch.linalg.eigvalsh(whitening @ covariance @ whitening.T)
    return eigenvalues[-n_components:].mean() / n_blocks


def _batches(inputs, size):
    while True:
        order = torch.randperm(inputs.shape[1], device=inputs.device)
        for rows in order.split(size)[: max(len(order) // size, 1)]:
            yield inputs[:, rows]


def _gram_loss(outputs):
    return 1 - _homogeneity(outputs)


def dgcca_loss(outputs):
    """The loss of cca-zoo's DGCCA, which forms an n × n matrix for each batch."""
    from cca_zoo.deep.objectives import GCCALoss

    return GCCALoss()(list(outputs))


def best_homogeneity(
    blocks, n_units, optimiser, seconds, *, n_components=2, seed=0, device="cpu", loss=_gram_loss
):
    """The best training homogeneity that one of `OPTIMISERS` reaches in the time."""
    torch.manual_seed(seed)
    inputs = torch.stack([torch.as_tensor(b, dtype=torch.float32, device=device) for b in blocks])
    layers = _layers(len(blocks), inputs.shape[2], n_units, n_components, seed, device)
    if OPTIMISERS[optimiser] is None:
        # No tolerance, so that it never stops before its time is up.
        method = torch.optim.LBFGS(
            layers,
            max_iter=5,
            max_eval=25,
            history_size=30,
            tolerance_grad=0,
            tolerance_change=0,
            line_search_fn="strong_wolfe",
        )
        batches = cycle([inputs])
    else:
        rate, size = OPTIMISERS[optimiser]
        method, batches = torch.optim.Adam(layers, lr=rate, fused=True), _batches(inputs, size)

    def closure():
        method.zero_grad()
        value = loss(_outputs(layers, batch))
        value.backward()
        return value

    best, spent = 0.0, 0.0
    for check in range(1, _CHECKS + 1):
        while spent < seconds * check / _CHECKS:
            start, batch = perf_counter(), next(batches)
            try:
                # Reading the loss waits for the device.
                method.step(closure).item()
            except torch.linalg.LinAlgError:
                return best
            spent += perf_counter() - start
        with torch.no_grad():
            best = max(best, _homogeneity(_outputs(layers, inputs).double()).item())
    return best


DEEP_CCA_SETTINGS = [(2e-3, 500), (6e-3, 500), (6e-3, 250)]


def pytorch_best(train, test, n_components, seconds=4.0, device="cpu"):
    """Deep CCA: 256 rectified units for each block, under three settings of Adam.

    Each setting gets `seconds`. Of eight checks of each, the one with the best total correlation
    on the test rows is returned, as that value and the outputs on both sets of rows.
    """
    parts = [
        [
            torch.tensor(block - own.mean(axis=0), dtype=torch.float32, device=device)
            for block, own in zip(part, train, strict=True)
        ]
        for part in (train, test)
    ]
    best, nn = (-1.0, None), torch.nn
    for rate, size in DEEP_CCA_SETTINGS:
        torch.manual_seed(0)
        nets = nn.ModuleList(
            nn.Sequential(nn.Linear(block.shape[1], 256), nn.ReLU(), nn.Linear(256, n_components))
            for block in train
        ).to(device)
        method = torch.optim.Adam(nets.parameters(), rate, weight_decay=1e-4, fused=True)
        for _ in range(8):
            end = perf_counter() + seconds / 8
            while perf_counter() < end:
                rows = torch.randperm(len(train[0]), device=device)[:size]
                method.zero_grad()
                outputs = [net(block[rows]) for net, block in zip(nets, parts[0], strict=True)]
                _deep_cca_loss(torch.stack(outputs)).backward()
                method.step()
            with torch.no_grad():
                outputs = [
                    [
                        net(block).double().cpu().numpy()
                        for net, block in zip(nets, part, strict=True)
                    ]
                    for part in parts
                ]
            best = max(best, (total_correlation(*outputs), outputs), key=lambda pair: pair[0])
    return best


def _deep_cca_loss(outputs):
    _, n_rows, n_components = outputs.shape
    outputs = outputs - outputs.mean(1, keepdim=True)
    ridge = 1e-3 * torch.eye(n_components, device=outputs.device)
    root = torch.linalg.cholesky(outputs.mT @ outputs / n_rows + ridge)
    white = torch.linalg.solve_triangular(root, outputs.mT, upper=False).reshape(-1, n_rows)
    return -torch.linalg.eigvalsh(white @ white.T / n_rows)[-n_components:].sum()

"""The choice of a route, by the cost model.

covariance  The rows are reduced, in one pass, to a root of the blocks' joint covariance.
blocks      Each block is factorised by itself, or else read in every sweep.
subspace    Large blocks are confined to a few directions, which grow. See `subspace`.

The first two are the direct routes. A subspace that grows too slowly gives way to them.
"""

from collections.abc import Callable, Mapping, Sequence
from math import inf
from typing import NamedTuple

from xgcca.solvers.core.rows import WeightedRows
from xgcca.solvers.core.standardising import Scaling
from xgcca.solvers.linear import costs
from xgcca.solvers.linear.costs import BlockCost
from xgcca.solvers.linear.data.operators import KERNEL_ROWS
from xgcca.solvers.linear.problem import BlockSpec, Problem
from xgcca.solvers.linear.subspace.criterion import is_plain
from xgcca.solvers.linear.subspace.working_set import support
from xgcca_backends import free_memory, require_memory

# So many columns in all cost a small problem little, and spare their blocks the passes.
_WHOLE_COLUMNS = 256


class Job(NamedTuple):
    """What the cost of a fit depends on, besides the blocks."""

    n_components: int
    n_candidates: int = 1
    """Settings that share the rows, and so a factorisation or a basis."""
    n_orders: int = 0
    """Rearrangements of the rows, which share a factorisation but not a basis."""
    n_starts: int = 1
    whole: frozenset[int] = frozenset()
    """Blocks that cannot be confined to a subspace."""
    estimated: frozenset[int] = frozenset()
    """Blocks whose τ is estimated, from a Gram matrix for each component."""
    supports: Mapping[int, int] = {}
    """For each block with sparse weights, about how many differ from 0."""
    is_one_by_one: bool = False
    remedy: str = "Use fewer variables."
    """For a factorisation that cannot be avoided, and does not fit in memory."""


class Route(NamedTuple):
    is_reduced: bool
    """Whether the direct route is through the covariance."""
    growing: tuple[int, ...] = ()
    """The blocks to confine to a subspace first, if any."""
    patience: float = inf
    """The cost of the direct route, in rounds."""

    @property
    def direct_name(self) -> str:
        return "covariance" if self.is_reduced else "blocks"


class _Price(NamedTuple):
    work: float
    n_bytes: float


def route_of(rows: WeightedRows, scalings: Sequence[Scaling], job: Job) -> Route:
    """The cheapest route that fits in memory. If none does, the fit is refused here."""
    blocks = [BlockCost.of(source, rows.backend, rows.dtype) for source in rows.sources]
    members, speed = rows.n_members, costs.speed_of(rows.backend)
    prices = {"blocks": _by_blocks(blocks, scalings, job, members)}
    has_gaps = any(scaling.has_gaps for scaling in scalings)
    if rows.n_rows >= 2 * sum(rows.widths) and not has_gaps and not job.n_orders:
        prices["covariance"] = _by_covariance(blocks, scalings, job, members)
    if growing := _growing(blocks, job):
        prices["subspace"], each = _in_subspace(blocks, growing, job, members, speed)
    largest = max(price.n_bytes for price in prices.values())
    room = free_memory(rows.backend) if largest > 1 << 26 else inf
    work = {name: price.work for name, price in prices.items() if price.n_bytes <= room}
    if not work:
        name = min(prices, key=lambda name: prices[name].n_bytes)
        remedy = "Use fewer rows." if name == "subspace" and not job.estimated else job.remedy
        purpose = f"A fit of {rows.n_rows:,} rows and {sum(rows.widths):,} variables"
        require_memory(prices[name].n_bytes, rows.backend, purpose, remedy)
    is_reduced = work.get("covariance", inf) < work.get("blocks", inf)
    direct = work.get("covariance" if is_reduced else "blocks", inf)
    # The margin pays for the rounds that are wasted when a subspace proves slow.
    if 1.3 * work.get("subspace", inf) >= direct:
        return Route(is_reduced)
    # Sweeps that read the blocks are never quicker than rounds that do.
    is_swept = not is_reduced and not any(_is_factorised(blocks[j], scalings[j]) for j in growing)
    return Route(is_reduced, growing, inf if is_swept else direct / each)


def member_bytes(rows: WeightedRows, scalings: Sequence[Scaling], job: Job) -> int:
    """About the working memory of one member of a batch of row weights."""
    route, n, width = route_of(rows, scalings, job), rows.n_rows, sum(rows.widths)
    if route.growing:
        # A batch fills a GPU's memory, so there it must leave room for full bases.
        gain = costs.basis_limit(job.n_components) if rows.backend.is_gpu else 3 * job.n_components
        size = costs.start_size(job.n_components, 2) + gain
        cells = (size * (n + p) if j in route.growing else n * p for j, p in enumerate(rows.widths))
        return 16 * sum(cells)
    n_scores = width if route.is_reduced else n
    matrices = sum(n_scores * min(n_scores, own) for own in rows.widths)
    copies = min(n, 6 * width) * width * route.is_reduced
    if any(scaling.has_gaps for scaling in scalings):
        copies = n * width
    return 8 * (8 * matrices + 4 * copies + 60 * width + 20 * n * len(scalings))


def least_work(n_rows: int, widths: Sequence[int]) -> float:
    """Of one fit of dense blocks in memory, without the time spent in Python."""
    blocks = [BlockCost(n_rows, width, n_rows * width) for width in widths]
    passes = costs.ROUNDS * sum(2 * block.product(8) for block in blocks)
    return min(passes, sum(block.spectrum() for block in blocks))


def _is_factorised(block: BlockCost, scaling: Scaling) -> bool:
    has_small_kernel = block.n_rows <= KERNEL_ROWS and block.width > block.n_rows
    return scaling.needs_spectrum or (has_small_kernel and len(scaling.shape) == 1)


def _by_blocks(
    blocks: Sequence[BlockCost], scalings: Sequence[Scaling], job: Job, members: int
) -> _Price:
    work = n_bytes = 0.0
    constrained = job.whole | set(job.supports)
    n_fits = job.n_candidates * max(job.n_orders, 1)
    for j, (block, scaling) in enumerate(zip(blocks, scalings, strict=True)):
        n_products = 2 * costs.SWEEPS * job.n_components * len(scaling.shape)
        if _is_factorised(block, scaling) and (scaling.needs_spectrum or j not in constrained):
            basis = BlockCost(block.n_rows, block.size, block.n_rows * block.size)
            repeats = job.n_components if j in job.estimated else 1
            sweeps = n_products * basis.product(n_fits * job.n_starts)
            work += members * (repeats * block.spectrum() + 200 * basis.stored + sweeps)
            n_bytes += 24 * members * block.size * (block.size + block.n_rows)
        else:
            work += n_products * block.product(members * n_fits * job.n_starts)
    return _Price(work, n_bytes)


def _by_covariance(
    blocks: Sequence[BlockCost], scalings: Sequence[Scaling], job: Job, members: int
) -> _Price:
    width = sum(block.width for block in blocks)
    whole = blocks[0]._replace(width=width, stored=sum(b.stored for b in blocks), reading=0.0)
    roots = [BlockCost(width, b.width, width * b.width, speed=b.speed) for b in blocks]
    work = members * (whole.gram() + width**3 + _by_blocks(roots, scalings, job, 1).work)
    fixed = costs.MILLISECOND / 2 + sum(block.reading for block in blocks)
    return _Price(work + fixed, 48 * members * width**2)


def _growing(blocks: Sequence[BlockCost], job: Job) -> tuple[int, ...]:
    # A dense copy of some columns must not outgrow the non-zeros of all of them.
    if any(
        blocks[j].width > _WHOLE_COLUMNS
        and blocks[j].n_rows * _working_set(blocks[j], job, j, 1).width > blocks[j].stored
        for j in job.supports
    ):
        return ()
    growing, n_whole = [], sum(blocks[j].width for j in job.whole)
    for j in sorted(set(range(len(blocks))) - job.whole, key=lambda j: blocks[j].width):
        is_narrow = blocks[j].size <= 3 * costs.start_size(job.n_components, 1)
        if is_narrow or n_whole + blocks[j].width <= _WHOLE_COLUMNS:
            n_whole += blocks[j].width
        else:
            growing.append(j)
    return tuple(sorted(growing))


def _working_set(block: BlockCost, job: Job, j: int, members: int) -> BlockCost:
    width = job.supports[j] * (job.n_components + job.n_starts + members * job.n_candidates)
    return block._replace(width=min(block.width, width))


def _in_subspace(
    blocks: Sequence[BlockCost], growing: Sequence[int], job: Job, members: int, speed: float
) -> tuple[_Price, float]:
    """The price, and the work of one round."""
    count, repeats = (1, job.n_components) if job.is_one_by_one else (job.n_components, 1)
    n_bases, n_rounds = members, costs.ROUNDS
    if job.n_orders:
        # Rearranged rows share nothing but noise, which takes more rounds.
        count, repeats, n_bases, n_rounds = 1, job.n_components, job.n_orders, 2 * n_rounds
    elif set(growing) <= set(job.supports):
        n_rounds = costs.WORKING_SET_ROUNDS
    # Whole blocks and working sets are held as dense scores.
    held = [block for j, block in enumerate(blocks) if j not in growing]
    held += [_working_set(blocks[j], job, j, n_bases) for j in growing if j in job.supports]
    large, n_held = [blocks[j] for j in growing], sum(block.width for block in held)
    python = (3 + count * len(blocks)) * costs.MILLISECOND * speed / 2
    each = costs.round_cost(large, n_held, round(count * job.n_candidates**0.5), n_bases, python)
    setup = sum(blocks[j].gram() for j in job.estimated)
    setup += sum(block.n_rows * block.width * (block.width + 2 * n_held + 400) for block in held)
    size = costs.start_size(count, members) + costs.basis_limit(count)
    cells = sum(size * (block.n_rows + block.width) for block in large) + n_held * large[0].n_rows
    cells += 4 * (n_held + size * len(large)) ** 2
    cells += 2 * sum(blocks[j].size * blocks[j].size for j in job.estimated)
    work = repeats * (n_rounds * each + n_bases * setup)
    return _Price(work, 16 * members * cells), repeats * each


def job_of(
    problem: Problem,
    rows: WeightedRows,
    scalings: Sequence[Scaling],
    n_candidates: int = 1,
    n_orders: int = 0,
) -> Job:
    """RGCCA's or MGCCA's."""
    blocks, widths = range(problem.n_blocks), [*rows.widths, sum(rows.widths)]
    own = list(zip(*problem.specs, strict=True))

    def where(test: Callable[[int, BlockSpec], bool]) -> frozenset[int]:
        """The blocks of which it ever holds. What holds of a superblock holds of them all."""
        found = {j for j, specs in enumerate(own) if any(test(j, spec) for spec in specs)}
        return frozenset(blocks if problem.n_blocks in found else found)

    # A working set cannot follow a superblock's weights, or a deflation that mixes the columns.
    supports = {
        j: max(support(spec.modes[0]) for spec in own[j])
        for j in blocks
        if not (problem.superblock or problem.deflation == "weights")
        and all(s.is_sparse and not (s.has_factors or s.is_signed) for s in own[j])
    }
    # With τ = 0 and no fewer variables than rows, only a factorisation finds the rank.
    saturable = where(lambda j, spec: widths[j] >= rows.n_rows - 1 and 0 in (spec.tau or ()))
    whole = saturable | where(lambda j, spec: j not in supports and not is_plain(spec))
    estimated = where(lambda _, spec: spec.tau is None)
    is_one_by_one = bool(estimated) or any(scaling.has_gaps for scaling in scalings)
    if is_one_by_one and problem.deflation in ("superblock", "factors"):
        # These deflations leave something that the deflated blocks alone do not show.
        whole = frozenset(blocks)
    job = Job(
        len(problem.specs),
        n_candidates,
        n_orders,
        problem.n_starts,
        whole,
        estimated,
        supports,
        is_one_by_one,
    )
    if saturable or estimated:
        return job._replace(remedy="Set tau above 0." if saturable else "Give tau as a number.")
    return job

"""Which pairs of blocks are linked, where the user gives no design."""


def link_matrix(count: int, hub: int | None, itself: bool = False) -> tuple[tuple[float, ...], ...]:
    """(count, count): every pair, or only those with the `hub`, a response or a superblock."""
    return tuple(
        tuple(float((j != k or itself) and hub in (None, j, k)) for k in range(count))
        for j in range(count)
    )

"""Operations, reads and bytes on a GPU. They are counted on the stand-in, so none is needed."""

import json
from contextlib import ExitStack

from asv_bench.gpu.processes import finish, start
from asv_bench.targets.harness import Comparison


def device_counts(seed, scale):
    with ExitStack() as stack:
        process = start(stack, "-m", "asv_bench.gpu.counts", str(seed), str(scale), stand_in=True)
        output, failure = finish(process, 600)
    if failure:
        raise RuntimeError(failure)
    return [Comparison(**json.loads(line)) for line in output.splitlines()]


ROWS = {"device-counts": device_counts}

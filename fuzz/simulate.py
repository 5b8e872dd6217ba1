"""`python -m fuzz.simulate --seeds N [--first S]`: the deterministic simulation. See `simulation` for how it works."""

import argparse
import logging
import os
import sys
import tempfile
import traceback
from collections import Counter
from contextlib import closing
from hashlib import sha256

from .simulation.run import World


def simulate(seeds, *, with_spec=True):
    """Returns the counts reached, and a digest of the histories. A failure says how to replay it."""
    counts, digest = Counter(), sha256()
    for seed in seeds:
        with (
            tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as folder,
            closing(World(os.path.join(folder, "schedules.db"), seed, with_spec=with_spec)) as world,
        ):
            try:
                world.run()
            except Exception as error:
                command = f"python -m fuzz.simulate --seeds 1 --first {seed}{'' if with_spec else ' --no-spec'}"
                error.add_note(f"at {world.tick:.3f} s. Replay it with: {command}")
                raise
        counts += world.counts + Counter(seeds=1)
        digest.update(world.history.digest())
    return counts, digest.hexdigest()[:16]


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzz.simulate", description="Simulate workers under faults.")
    parser.add_argument("--seeds", type=int, required=True, help="how many runs")
    parser.add_argument("--first", type=int, default=0, help="the first run's seed")
    parser.add_argument(
        "--no-spec", action="store_true", help="leave the spec out, and keep the simulator's own checks"
    )
    options = parser.parse_args()
    logging.disable()
    try:
        counts, digest = simulate(range(options.first, options.first + options.seeds), with_spec=not options.no_spec)
    except Exception:
        traceback.print_exc(file=sys.stdout)
        return 1
    print(f"{', '.join(f'{count:,} {what}' for what, count in counts.most_common())}; digest {digest}")
    return 0


if __name__ == "__main__":
    sys.exit(main())

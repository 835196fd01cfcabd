"""Kill writers at random instants, and check each store with zarr-python and tensorstore.

Each store is killed three times, the last two while it is resumed, and is then resumed to its
end. Half of the writers flush all the time, so that most kills land in a commit. The others never
do, and may go quiet in the middle of a chunk: they show how old a frame can be and still be lost.
"""

import argparse
import multiprocessing
import random
import shutil
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from durability.survivors import SCENES

from napari_chucky._writer.opening import warm_up

KILLS_PER_STORE = 3
MAX_FRAMES = 100_000
PROMISED_SECONDS = 3.0
CONTEXT = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")


def record(name, path, flushes, quiet_after, started, flushed, appended_at):
    scene = SCENES[name]
    started.value = path.exists()  # a resume may be killed before it has opened
    writer = scene.open(path, resume=True)
    started.value = True
    for number in range(first := writer.stats.frames_in, first + quiet_after):
        scene.add(writer)
        appended_at[number] = time.time()
        if not flushes:
            time.sleep(0.01)
        elif number % 3 == 0:
            writer.flush()
            flushed.value = number + 1
    time.sleep(600)


def kill(name, path, seed, quick):
    """Returns how many frames were flushed, and the age of each frame that this writer took."""
    rng = random.Random(seed)
    flushes = quick or rng.random() < 0.5
    quiet_after = 10_000 if flushes or rng.random() < 0.5 else rng.randrange(1, 200)
    shared = CONTEXT.RawValue("b"), CONTEXT.RawValue("q"), CONTEXT.RawArray("d", MAX_FRAMES)
    started, flushed, appended_at = shared
    process = CONTEXT.Process(target=record, args=(name, path, flushes, quiet_after, *shared))
    process.start()
    while not started.value and process.is_alive():
        time.sleep(0.001)
    process.join(rng.uniform(0, 0.4 if flushes else 5))
    assert process.is_alive(), "the writer ended by itself"
    process.kill()
    now = time.time()
    process.join()
    return flushed.value, {i: now - then for i, then in enumerate(appended_at) if then}


def warm():
    for scene in SCENES.values():
        warm_up(scene.axes, "uint16", scene.settings)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="on the drive to test")
    parser.add_argument("--kills", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--quick", action="store_true", help="only writers that flush")
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="kills-", dir=options.folder))
    failed, oldest_lost, frames = 0, 0.0, 0
    # Writers are forked from a process of their own, since tensorstore forbids a fork.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), warm) as parent:
        for store, first in enumerate(range(0, options.kills, KILLS_PER_STORE)):
            name, path, count = list(SCENES)[store % len(SCENES)], folder / f"{store}.zarr", 0
            try:
                for turn in range(first, min(first + KILLS_PER_STORE, options.kills)):
                    seed = f"{options.seed} {turn}"
                    flushed, ages = parent.submit(kill, name, path, seed, options.quick).result()
                    before, count = count, SCENES[name].check(path, at_least=flushed)
                    assert count >= before, "a resume lost committed frames"
                    oldest_lost = max(oldest_lost, ages.get(count, 0.0))
                frames += SCENES[name].finish(path)
                shutil.rmtree(path)
            except Exception:
                failed += 1
                print(f"Kill {turn} left {path} ({name}) wrong:\n{traceback.format_exc()}")
    print(f"{options.kills} kills, {failed} failed. {frames:,} frames were checked.")
    print(f"The oldest frame that a kill lost had been appended {oldest_lost:.2f} s before.")
    if not failed:
        folder.rmdir()
    return failed > 0 or (oldest_lost > PROMISED_SECONDS and not options.quick)


if __name__ == "__main__":
    sys.exit(main())

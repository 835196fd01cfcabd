"""Time a recording to S3 beside a bare obstore upload of the same objects.

    pip install ".[s3]" "moto[server]"
    [MINIO=/path/to/minio] python benchmarks/s3.py [--frames 32]

It starts its own server on loopback: moto, or MinIO, which is much faster and so a harder test.
The writer is timed from opening to closing, with its compression and its pyramid. The bare upload
has the finished bytes in memory. They take turns, and the median run counts.

On bare loopback the limit is the cores, which the server and the compression share. So each case
also runs through a relay that carries 1 Gbit/s, where the limit is the link, as it is in use.
"""

import argparse
import os
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import product
from pathlib import Path
from statistics import median
from time import perf_counter, sleep

import numpy as np
from obstore.store import S3Store

from napari_chucky import Axis, Settings, Writer

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from s3_server import BUCKET, serving, use

GOAL = 0.8
LINK_BYTES_PER_SECOND = 125e6
AXES = [Axis("t"), Axis("y", 2048), Axis("x", 2048)]
CASES = {"uncompressed": Settings(codec="none", levels=1), "default": Settings()}


def slow_link(endpoint):
    """Start a relay to the server, and return its endpoint."""
    listener, lock, free_at = socket.create_server(("127.0.0.1", 0)), threading.Lock(), 0.0

    def pump(source, target, paced):
        nonlocal free_at
        with suppress(OSError):
            while data := source.recv(1 << 20):
                if paced:
                    with lock:
                        free_at = max(free_at, perf_counter() - 0.01)
                        due = free_at = free_at + len(data) / LINK_BYTES_PER_SECOND
                    sleep(max(0, due - perf_counter()) if len(data) > 4096 else 0)
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def accept():
        while True:
            near = listener.accept()[0]
            far = socket.create_connection(("127.0.0.1", int(endpoint.rpartition(":")[2])))
            for ends in ((near, far, True), (far, near, False)):
                ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=pump, args=ends, daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


def record(frames, count, settings):
    start = perf_counter()
    with Writer(f"s3://{BUCKET}/run", AXES, "uint16", settings) as writer:
        for i in range(count):
            writer.append(frames[i % len(frames)])
    return perf_counter() - start


def upload(bucket, objects):
    start = perf_counter()
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda key: bucket.put(key, objects[key], chunk_size=8 << 20), objects))
    return perf_counter() - start


def take_all(bucket):
    keys = [meta["path"] for meta in bucket.list().collect()]
    objects = {key: bucket.get(key).bytes() for key in keys}
    bucket.delete(keys)
    return objects


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--frames", type=int, default=32)
    parser.add_argument("--runs", type=int, default=3)
    given = parser.parse_args()
    light = 100 + np.linspace(0, 400, 2048)
    frames = np.random.default_rng(0).poisson(light, (4, 2048, 2048)).astype("uint16")
    with serving() as client:
        print(f"{'MinIO' if os.environ.get('MINIO') else 'moto'}, on {os.cpu_count()} cores")
        direct = client.meta.endpoint_url
        links = {"loopback": direct, "1 Gbit/s": slow_link(direct)}
        for (link, endpoint), (name, settings) in product(links.items(), CASES.items()):
            use(endpoint)
            bucket = S3Store(BUCKET, client_options={"allow_http": True})
            record(frames, 1, settings)  # loads and compiles
            take_all(bucket)
            ours, bare = [], []
            for _ in range(given.runs):
                ours.append(record(frames, given.frames, settings))
                objects = take_all(bucket)
                bare.append(upload(bucket, objects))
                bucket.delete(list(objects))
            megabytes = sum(map(len, objects.values())) / 1e6
            print(
                f"{link}, {name:>12}: {megabytes:.0f} MB at {megabytes / median(ours):.0f} MB/s, "
                f"and obstore at {megabytes / median(bare):.0f} MB/s: "
                f"{median(bare) / median(ours):.0%} (goal {GOAL:.0%})"
            )


if __name__ == "__main__":
    main()

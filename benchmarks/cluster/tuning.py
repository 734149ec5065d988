"""How tuning gains from more nodes that can time, with stand-ins that sleep for compiling and timing."""

from __future__ import annotations

from benchmarks.cluster.simulated import simulated_cluster

GENERATOR = """\
import halide as hl

@hl.generator()
class chain:
    src = hl.InputBuffer(hl.UInt(16), 2)
    dst = hl.OutputBuffer(hl.UInt(16), 2)

    def generate(self):
        x, y = hl.vars("x y")
        last = self.src
        for stage in range(4):
            blurred = hl.Func(f"blurred{stage}")
            blurred[x, y] = last[x, y] + last[x + 1, y + 1] + last[x + 2, y] + last[x, y + 2]
            last = blurred
        self.dst[x, y] = last[x, y]
        self.dst.set_estimates([(0, 2048), (0, 2048)])
"""
_COMPILING_CORES = 8


def measure(seconds: float) -> None:
    print("| Nodes that time | Trials | Nodes that did |\n" + "| --: " * 3 + "|")
    with simulated_cluster() as cluster:
        cluster.add(_COMPILING_CORES, {"CAN_TIME": 0})
        for timing, added in ((1, 1), (4, 3)):
            for _ in range(added):
                cluster.add(2, {"CAN_TIME": 1})
            project = cluster.project(str(timing), GENERATOR, {"generators": [{"source": "generator.py"}]})
            (job,) = cluster.run(project, f"farm tune --budget {seconds}")["jobs"]
            print(f"| {timing} | {job['tune']['trials']} | {len(job['tune']['measured_on'])} |", flush=True)

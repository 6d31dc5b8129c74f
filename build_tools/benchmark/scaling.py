"""Times a two-stage pipeline of eight batches on two one-thread devices, and on one.

Two cores may share caches, memory or a physical core, and then do less than twice the work of
one. So the speed-up is also judged against what two unrelated processes achieve together.
"""

import statistics
from concurrent.futures import ThreadPoolExecutor

from build_tools.benchmark import harness, workload
from build_tools.benchmark.runners import WeirRunner
from tests.e2e.cases import streams

DEVICE = "cpu:threads=1"


def main() -> None:
    options = harness.make_parser(__doc__).parse_args()
    with harness.scratch_tools(options) as weir, ThreadPoolExecutor(2) as pool:
        one = WeirRunner(workload.generate(streams.suite, "pipeline_on_one_device"), weir, DEVICE)
        two = WeirRunner(workload.generate(streams.suite, "pipeline"), weir, f"{DEVICE},{DEVICE}")

        def two_processes(seconds: float) -> float:
            """The inverse of the combined throughput of two concurrent processes."""
            return 1 / sum(1 / ms for ms in pool.map(one.median_ms, [seconds] * 2))

        times = harness.time_interleaved([one.median_ms, two.median_ms, two_processes], options)

    harness.print_header(options, "Run", "ms a call", "Speed-up over one device")
    labels = ("One device", "Two devices", "Two unrelated processes (the limit)")
    for label, measured in zip(labels, times, strict=True):
        speed_up = harness.ratio_of_medians(times[0], measured)
        harness.print_row(label, f"{statistics.median(measured):.4g}", f"{speed_up:.2f}")
    corrected = 2 * harness.ratio_of_medians(times[2], times[1])
    print(f"\nSpeed-up if the cores were independent: {corrected:.2f}, of at most {16 / 9:.2f}.")


if __name__ == "__main__":
    main()

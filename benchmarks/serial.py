"""The share of a job that more threads cannot speed up, and what that allows on 32 cores.

py-spy samples a run on one thread, after its start-up. A sample is serial if it lies outside the
tasks that threads share, or if it holds Python's lock. The speed-up is Amdahl's: a projection,
which leaves out memory bandwidth and uneven tasks.
"""

import subprocess
from collections import Counter

from bench import Bench, main, print_header, print_row
from measure import ENVIRONMENT, seconds_of

RATE, CORES = 500, 32
IN_TASK = "work (dtolf_mpi/parallel/job.py"
# Start-up, and a thread that only waits for a task.
LEFT_OUT = "_find_and_load (", "_compile (dtolf_mpi/kernels/jit.py", "result (concurrent/futures"
IN_JOB = "_run (dtolf_mpi/cli/main.py"


class Serial(Bench):
    def stacks(self, command, *options):
        """Seconds by stack, after start-up."""
        file = self.folder / "stacks.txt"
        spy = ["py-spy", "record", "-f", "raw", "-r", RATE, "-o", file, "--nonblocking", *options]
        words = list(map(str, [*spy, "--", *command]))
        subprocess.run(words, env=ENVIRONMENT, stdout=subprocess.DEVNULL, check=False)
        lines = (line.rsplit(" ", 1) for line in file.read_text().splitlines())
        return Counter({
            stack: int(count) / RATE
            for stack, count in lines
            if (IN_JOB in stack or IN_TASK in stack)
            and not any(frame in stack for frame in LEFT_OUT)
        })  # fmt: skip

    def report(self, title, job, path, *options):
        command = self.ours(job, path, *options, "--threads", 1, launcher=[])
        seconds_of(command)  # warms the caches
        every, locked = self.stacks(command, "--idle"), self.stacks(command, "--gil")
        alone = sum(seconds for stack, seconds in every.items() if IN_TASK not in stack)
        holding = sum(seconds for stack, seconds in locked.items() if IN_TASK in stack)
        shares = [seconds / every.total() for seconds in (alone, holding, alone + holding)]
        projection = 1 / (shares[-1] + (1 - shares[-1]) / CORES)
        cells = (f"{share:.1%}" for share in shares)
        print_row(job, title, f"{every.total():.1f}", *cells, f"{projection:.0f}")

    def threads(self):
        print_header(
            "Job", "Input", "Seconds", "On one thread", "Holding the lock", "Serial",
            f"Projected on {CORES} cores, times faster",
        )  # fmt: skip
        rows = 50_000_000 if self.full else 5_000_000
        towns, title = self.made("towns", rows), f"towns, {rows:,} by 2"
        self.report(title, "outliers", towns)
        self.report(title, "scores", towns)
        self.report(title, "pairs", towns, "--top", 1000)
        if self.full and (mnist := self.real("mnist")):
            self.report("mnist", "outliers", mnist)


if __name__ == "__main__":
    main(Serial, ["threads"], __doc__)

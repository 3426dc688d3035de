"""--dry-run and --workspace against a rank's peak RSS. FLEXDIST names the command."""

import json
import os
import subprocess
import unittest

# Few weights, and half a MiB of activations a sample.
WIDE = ["--layers", "fc 32768, relu, fc 2, fc 32768, relu, fc 2", "--input-shape", "2"]
# 64 MiB of weights.
HEAVY = ["--layers", ", ".join(["fc 1024"] * 16), "--input-shape", "1024", "--batch-size", "4"]


def command(flags):
    return [os.environ["FLEXDIST"], "train", "--data", "random", "--steps", "1", "--json", *flags]


def plan(*flags):
    return json.loads(subprocess.check_output(command([*flags, "--dry-run"]), timeout=60))


def peak_mib(*flags):
    """Of the rank that needs the most."""
    env = os.environ | {"FD_COMPUTE": "cpu", "FD_COMM": "shm", "FD_THREADS": "1"}
    with subprocess.Popen(command(flags), env=env, stdout=subprocess.DEVNULL) as job:
        _, job.returncode, usage = os.wait4(job.pid, 0)
    assert job.returncode == 0
    return usage.ru_maxrss / 1024


class Memory(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.program_mib = peak_mib("--layers", "fc 2", "--input-shape", "2")

    def assert_takes(self, mib, *flags):
        # The rest is the data set, the BLAS's scratch space and the rounding to huge pages.
        self.assertAlmostEqual(peak_mib(*flags) - self.program_mib, mib + 6, delta=12, msg=flags)

    def test_a_dry_run_foretells_it(self):
        for model, flags in [
            (WIDE, "--batch-size 256"),
            (WIDE, "--batch-size 512 -n 2 --pp 2 --schedule gpipe"),
            (WIDE, "--batch-size 512 -n 2 --pp 2 --schedule 1f1b"),
            (HEAVY, "--optimizer adamw -n 2 --tp 2"),
            (HEAVY, "--momentum 0.9 -n 4 --pp 4"),
        ]:
            layout = [*model, *flags.split()]
            self.assert_takes(max(row["total_mib"] for row in plan(*layout)["memory"]), *layout)

    def test_a_batch_fills_the_workspace_and_no_more(self):
        for flags in ["", "-n 2 --pp 2 --schedule gpipe"]:
            self.assert_takes(
                64, *WIDE, "--batch-size", "1024", "--workspace", "64", *flags.split()
            )

    def test_one_more_sample_would_not_fit(self):
        rows = plan(*WIDE, "--batch-size", "1024", "--workspace", "64")["samples_at_a_time"]
        fits, too_many = (
            plan(*WIDE, "--batch-size", str(n))["memory"][0] for n in [rows, rows + 1]
        )
        self.assertLessEqual(fits["activations_mib"], 64)
        self.assertGreater(too_many["activations_mib"], 64)


if __name__ == "__main__":
    unittest.main()

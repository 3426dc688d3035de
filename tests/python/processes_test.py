"""The package among processes: launchers, signals, fork, exit, the command and the manual."""

import os
import signal
import sys
import unittest

import numpy as np

import flexdist
from support import (
    COMMAND,
    await_all,
    built,
    fork_ranks,
    interrupt_soon,
    output_of,
    run,
    samples_of,
    wait_for_file,
)


def join(rank, folder, size=2):
    group = flexdist.Group(rank=rank, size=size, rendezvous=f"file://{folder}/meeting")
    await_all(rank, size, folder)
    return group


def on_two_ranks(code, launch=output_of, **environment):
    return launch(*COMMAND, "run", "-n", 2, sys.executable, "-c", code, **environment)


class Signals(unittest.TestCase):
    def test_ctrl_c_ends_a_blocking_call_and_tells_the_others(self):
        def body(rank, folder):
            with join(rank, folder) as group:
                if rank == 0:
                    interrupt_soon()
                    self.assertRaises(KeyboardInterrupt, group.all_reduce, np.ones(1))
                    return
                with self.assertRaisesRegex(flexdist.AbortedError, "rank 0.*KeyboardInterrupt"):
                    group.recv(np.ones(1), 0)

        fork_ranks(2, body)

    def test_an_interrupted_wait_for_a_request_can_be_taken_up_again(self):
        def body(rank, folder):
            with join(rank, folder) as group:
                array = np.ones(1)
                if rank == 1:
                    wait_for_file(folder / "interrupted")
                request = group.start.all_reduce(array)
                if rank == 0:
                    interrupt_soon()
                    self.assertRaises(KeyboardInterrupt, request.wait)
                    (folder / "interrupted").touch()
                request.wait()
                self.assertEqual(array[0], 2)

        fork_ranks(2, body)

    def test_close_does_not_wait_again_for_what_was_interrupted(self):
        def body(rank, folder):
            with join(rank, folder) as group:
                if rank == 1:
                    return wait_for_file(folder / "closed")
                request = group.start.barrier()
                interrupt_soon()
                self.assertRaises(KeyboardInterrupt, request.wait)
            self.assertRaises(flexdist.AbortedError, request.wait)
            (folder / "closed").touch()

        fork_ranks(2, body)

    def test_ctrl_c_ends_the_wait_for_the_other_members(self):
        def body(rank, folder):
            interrupt_soon()
            self.assertRaises(KeyboardInterrupt, join, rank, folder)

        fork_ranks(1, body)


class Processes(unittest.TestCase):
    def test_a_dead_rank_is_named(self):
        def body(rank, folder):
            with join(rank, folder, 3) as group:
                if rank == 2:
                    os.kill(os.getpid(), signal.SIGKILL)
                with self.assertRaisesRegex(flexdist.PeerLostError, "rank 2 died"):
                    group.barrier()

        fork_ranks(3, body, killed=[2])

    def test_a_child_of_fork_is_refused_and_its_exit_leaves_the_job_alone(self):
        code = """if True:
            import os, sys, numpy, flexdist
            with flexdist.Group() as world:
                array = numpy.ones(1)
                request = world.start.all_reduce(array)
                if os.fork() == 0:
                    try:
                        world.barrier()
                    except flexdist.StateError:
                        sys.exit(7)
                status = os.waitstatus_to_exitcode(os.wait()[1])
                request.wait()
                world.all_reduce(array)
                print(status, array[0])
        """
        self.assertEqual(on_two_ranks(code), "7 4.0\n" * 2)

    def test_exit_with_a_live_group_pending_calls_and_a_waiting_thread(self):
        code = """if True:
            import threading, numpy, flexdist
            world = flexdist.Group()
            idle = world.split(0)
            request = world.start.recv(numpy.ones(1 << 20), 1 - world.rank)
            def wait():
                try:
                    request.wait()
                except flexdist.PeerLostError:
                    pass
            threading.Thread(target=wait, daemon=True).start()
            idle.barrier()
            print("done")
        """
        self.assertEqual(on_two_ranks(code), "done\n" * 2)

    def test_an_exception_on_one_rank_is_reported_by_the_other(self):
        code = "import flexdist; world = flexdist.Group(); 1 / world.rank; world.barrier()"
        result = on_two_ranks(code, run)
        self.assertEqual(result.returncode, 1)
        self.assertRegex(result.stderr, "flexdist.PeerLostError: .*rank 0 exited")

    def test_fd_comm_chooses_the_plugin(self):
        code = """if True:
            import numpy, flexdist
            with flexdist.Group() as world:
                array = numpy.ones(100_000)
                world.all_reduce(array)
                assert flexdist.launch()[1:] == (world.rank, 2)
                print(world.comm, array.sum())
        """
        for comm in filter(built, ("shm", "gloo", "mpi")):
            with self.subTest(comm):
                self.assertEqual(on_two_ranks(code, FD_COMM=comm), f"{comm} 200000.0\n" * 2)


class Package(unittest.TestCase):
    def test_carries_the_command_the_headers_and_the_plugins(self):
        self.assertIn(flexdist.__version__, output_of(*COMMAND, "--version"))
        self.assertEqual(run(*COMMAND, "run", "-n", 1, "sh", "-c", "exit 3").returncode, 3)
        self.assertTrue((flexdist.prefix() / "include/flexdist/fd.h").exists())
        code = "import flexdist; print([p.kind for p in flexdist.plugins() if p.name == 'shm'])"
        self.assertEqual(output_of(sys.executable, "-c", code), "['comm']\n")

    def test_imports_no_framework(self):
        code = "import sys, flexdist; print({'numpy', 'torch'} & set(sys.modules))"
        self.assertEqual(output_of(sys.executable, "-c", code), "set()\n")

    def test_the_manuals_samples_print_what_they_say(self):
        samples = samples_of("docs/python.md")
        self.assertTrue(samples)
        for code, lines in samples:
            self.assertEqual(on_two_ranks(code).splitlines(), lines)


if __name__ == "__main__":
    unittest.main()

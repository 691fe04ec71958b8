"""gpu-check with planted faults: each must show in the verdicts, and none may outlast the budget."""

import os
import shutil
import signal
import time
import unittest
from pathlib import Path

from tests.backend.device.gpu_check_harness import TIMEOUT, Case

SAME_BITS = "cuda serve, the same bits alone and in a crowd"
# It ignores SIGTERM, and leaves behind a process in a session of its own.
HANGING_PEER = """#!/bin/sh
trap '' TERM
(setsid sleep 900 &)
echo "decode, 1 streams at 6: 12.5 ms"
exec sleep 900
"""
LLAMA_CPP_STAND_IN = """#!/bin/sh
case "$* " in
  *" -npl $FAILING_STREAMS "*) exit 1 ;;
  *" -v "*)
    echo "0.01.574.501 I load_tensors: offloaded $LAYERS layers to GPU"
    echo "0.01.574.503 I load_tensors:      $BUFFER model buffer size =  8161.41 MiB" ;;
esac
echo '{"tg": 2, "t_pp": 0.5, "t_tg": 0.01}'
"""
# It hands gpu-check two children: tee, and one that leaves an orphan while the peer runs.
LAUNCHER = """#!/bin/bash
here=$PWD
(
  cd /
  for _ in {1..2000}; do [ -e "$here/go" ] || sleep 0.05; done
  (sleep 900 & echo $! >"$here/pid")
  mv "$here/pid" "$here/orphan"
) 2>/dev/null &
exec "$@" > >(cd / && exec tee "$here/log")
"""
AWAITING_PEER = """#!/bin/sh
touch go
for _ in $(seq 400); do [ -e orphan ] && break; sleep 0.05; done
echo "decode, 1 streams at 6: 12.5 ms"
"""


class FailureTest(Case):
    def test_wrong_kernels_fail_each_part_and_stop_none(self):
        parts = ["serve", "conformance", "model", "verify", "memcheck"]
        outcome = self.gpu_check(
            "--backend", "cuda", *parts, REPRISE_TEST_DEVICE="wrong"
        )
        self.assertEqual(outcome.verdicts.pop("cuda device"), "PASS")
        self.assertEqual(list(outcome.verdicts.values()), ["FAIL"] * 10, outcome.report)
        self.assertEqual(outcome.status, 1)

    def test_bits_that_depend_on_the_batch_fail(self):
        outcome = self.gpu_check(
            "--backend",
            "cuda",
            "serve",
            REPRISE_TEST_DEVICE="choosy",
            REPRISE_FAST_MATMUL=1,
        )
        self.assertRegex(
            outcome.report, f"FAIL {SAME_BITS}.* the scores differ at token"
        )
        self.assertEqual(outcome.verdicts["cuda serve, a load through gRPC"], "PASS")
        self.assertEqual((outcome.verdicts["cuda serve"], outcome.status), ("FAIL", 1))

    def test_answers_without_drafts_prove_too_little(self):
        outcome = self.gpu_check("--backend", "cuda", "serve", REPRISE_NO_SPECULATION=1)
        self.assertRegex(outcome.report, f"FAIL {SAME_BITS}.* drafts went untested")

    def test_a_sanitizers_error_and_a_stale_pattern_fail(self):
        self.step("conformance")["patterns"].append("Renamed.*")
        outcome = self.gpu_check(
            "--backend", "cuda", "memcheck", "conformance", SANITIZER_ERRORS=2
        )
        self.assertRegex(outcome.report, "FAIL cuda memcheck.* ended with status 1")
        self.assertRegex(
            outcome.report, "FAIL cuda conformance.* no test matches Renamed"
        )

    def test_a_machine_without_a_card_fails(self):
        for module in self.programs.glob("libreprise_*.so"):
            module.unlink()
        outcome = self.gpu_check()
        self.assertIn("FAIL gpu-check: no back end has a card here", outcome.report)
        self.assertEqual(outcome.status, 1)

    def test_rejected_kernels_are_collected(self):
        steps = [self.step("bench BF16 --experimental-kernels")]
        self.plan["backends"]["cuda"]["steps"] = steps
        few_jobs = {"REPRISE_MAX_CONTEXT": 32, "REPRISE_MAX_BATCH_TOKENS": 8}
        outcome = self.gpu_check(
            "--backend", "cuda", REPRISE_TEST_DEVICE="choosy", **few_jobs
        )
        self.assertRegex(
            outcome.report,
            r"\nrejected kernels of Reprise: 0\nrejected kernels of cuBLASLt: [1-9]\d*\n"
            r"bench BF16 --experimental-kernels: .* is rejected",
        )

    def test_a_rejected_kernel_of_our_own_fails_unless_it_is_experimental(self):
        def rejecting(name, kernel, flag=""):
            line = f"0 debug: job: {kernel} is rejected, because its bits differ from the baseline's"
            step = {"name": name, "action": "program", "seconds": TIMEOUT}
            return step | {"command": ["echo", line], "flag": flag}

        self.plan["backends"]["cuda"]["steps"] = [
            rejecting("ours", "tile 64"),
            rejecting("theirs", "decoded, cuBLASLt 3"),
            rejecting("new", "tile 128", "--experimental-kernels"),
        ]
        outcome = self.gpu_check("--backend", "cuda")
        failed = [
            name for name, verdict in outcome.verdicts.items() if verdict != "PASS"
        ]
        self.assertEqual(failed, ["cuda ours, Reprise's own kernels"])
        self.assertRegex(
            outcome.report,
            r"of Reprise: 2\nours: .*\nnew: .*\n.* of cuBLASLt: 1\ntheirs: ",
        )
        self.assertEqual(outcome.status, 1)


class LlamaCppTest(Case):
    def time(self, program, **variables):
        cuda = self.plan["backends"]["cuda"]
        cuda["steps"], cuda["cells"] = [self.step("llama.cpp")], cuda["cells"][:3]
        return self.gpu_check("--backend", "cuda", "--llama-cpp", program, **variables)

    def time_stand_in(self, layers, buffer, **variables):
        program = self.save_program("llama", LLAMA_CPP_STAND_IN)
        return self.time(program, LAYERS=layers, BUFFER=buffer, **variables)

    def assert_refused(self, outcome):
        self.assertRegex(outcome.report, "FAIL cuda llama.cpp.* every layer on a GPU")
        self.assertNotIn("llama.cpp", outcome.rows()[0])

    @unittest.skipUnless(
        shutil.which("llama-batched-bench"), "llama.cpp is not on PATH"
    )
    def test_the_real_one_on_the_cpu_is_no_peer(self):
        self.assert_refused(self.time(shutil.which("llama-batched-bench")))

    def test_every_layer_must_be_in_a_gpus_memory(self):
        for layers, buffer in [
            ("0/41", "CUDA0"),
            ("40/41", "CUDA0"),
            ("41/41", "CPU_Mapped"),
        ]:
            with self.subTest(f"{layers} in {buffer}"):
                self.assert_refused(self.time_stand_in(layers, buffer))
        self.assertEqual(self.time_stand_in("41/41", "Vulkan0").status, 0)

    def test_a_failed_cell_drops_no_other(self):
        streams = self.plan["backends"]["cuda"]["cells"][1]["streams"]
        outcome = self.time_stand_in("41/41", "CUDA0", FAILING_STREAMS=streams)
        self.assertEqual(
            [row["llama.cpp"] for row in outcome.rows()], ["5.00", "", "5.00"]
        )
        self.assertRegex(
            outcome.report, f"FAIL cuda llama.cpp, BF16, {streams} streams .* status 1"
        )
        self.assertEqual(outcome.verdicts["cuda llama.cpp"], "FAIL")


class BudgetTest(Case):
    def start_hanging_peer(self, *arguments, **options):
        peer = self.save_program("peer", HANGING_PEER)
        return self.start("--backend", "cuda", "--peer", peer, *arguments, **options)

    def await_true(self, condition):
        deadline = time.monotonic() + TIMEOUT
        while not condition():
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.05)

    def await_report(self, text):
        self.await_true(
            lambda: self.report.exists() and text in self.report.read_text()
        )

    def test_the_budget_cuts_off_a_hanging_card(self):
        outcome = self.gpu_check(
            "--backend", "cuda", "--budget", 8, REPRISE_TEST_DEVICE="hanging"
        )
        self.assertRegex(outcome.report, r"NOT RUN cuda serve: cut off after \d s")
        self.assertRegex(outcome.report, r"== verdicts, at [678] s")
        steps = [
            f"cuda {step['name']}" for step in self.plan["backends"]["cuda"]["steps"]
        ]
        self.assertEqual(
            outcome.verdicts, dict.fromkeys(steps, "NOT RUN") | {"cuda device": "PASS"}
        )
        # Of the later steps, only the one with reserved time was started.
        self.assertEqual(outcome.report.count("\n== cuda bench"), 1)
        self.assertIn("\n== cuda bench BF16 --experimental-kernels", outcome.report)
        self.assertEqual({row["ms"] for row in outcome.rows()}, {"not run"})
        self.assertEqual(outcome.status, 3)

    def test_a_step_that_overruns_fails_and_the_next_runs(self):
        self.step("peer")["seconds"] = 1
        outcome = self.finish(self.start_hanging_peer("peers", "conformance"))
        self.assertEqual(outcome.verdicts["cuda peer"], "FAIL")
        self.assertEqual(outcome.verdicts["cuda conformance"], "PASS")
        self.assertEqual(outcome.rows()[0]["peer"], "12.50")

    def test_a_slow_peer_leaves_time_for_later_steps(self):
        self.plan["backends"]["cuda"]["steps"] = [
            self.step("peer"),
            self.step("device"),
        ]
        outcome = self.finish(self.start_hanging_peer("--budget", 8))
        self.assertEqual(
            outcome.verdicts, {"cuda peer": "NOT RUN", "cuda device": "PASS"}
        )
        self.assertEqual(outcome.rows()[0]["peer"], "12.50")

    def test_processes_that_it_did_not_start_are_left_alone(self):
        flags = ["--peer", self.save_program("peer", AWAITING_PEER)]
        launcher = [self.save_program("launcher", LAUNCHER)]
        outcome = self.gpu_check(
            "--backend", "cuda", *flags, "peers", launcher=launcher
        )
        orphan = int((self.folder / "orphan").read_text())
        self.assertEqual(
            Path(f"/proc/{orphan}/cmdline").read_text(), "sleep\x00900\x00"
        )
        os.kill(orphan, signal.SIGKILL)
        self.assertEqual((self.folder / "log").read_text(), outcome.report)
        self.assertEqual((outcome.verdicts["cuda peer"], outcome.status), ("PASS", 0))

    def test_a_signal_closes_the_report(self):
        process = self.start_hanging_peer("peers", "verify")
        self.await_report("12.5 ms")
        process.send_signal(signal.SIGTERM)
        outcome = self.finish(process)
        self.assertRegex(outcome.report, "NOT RUN cuda peer: cut off .* SIGTERM")
        self.assertEqual(
            (outcome.verdicts["cuda verify"], outcome.status), ("NOT RUN", 3)
        )

    def test_a_killed_run_leaves_its_report_so_far_and_no_server(self):
        process = self.start(
            "--backend", "cuda", "serve", REPRISE_TEST_DEVICE="hanging"
        )
        self.await_report("listening on")
        process.kill()
        self.await_true(lambda: not self.survivors())
        self.assertIn("PASS cuda device", self.report.read_text())

    def test_a_reader_that_stalls_holds_up_nothing(self):
        reader, writer = os.pipe()
        self.addCleanup(os.close, reader)
        self.addCleanup(os.close, writer)
        peer = "sh -c 'seq 100000; echo prefill, 9 tokens: 1 ms'"
        outcome = self.gpu_check(
            "--backend", "cuda", "--peer", peer, "peers", stdout=writer
        )
        self.assertEqual(outcome.verdicts["cuda peer"], "PASS")

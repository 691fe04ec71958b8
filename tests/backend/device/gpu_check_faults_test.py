"""gpu-check with planted faults: each must show in the verdicts, and none may outlast the budget."""

import os
import signal
import time

from tests.backend.device.gpu_check_harness import TIMEOUT, Case

SAME_BITS = "cuda serve, the same bits alone and in a crowd"
# It ignores SIGTERM, and leaves behind a process in a session of its own.
HANGING_PEER = """#!/bin/sh
trap '' TERM
(setsid sleep 900 &)
echo "decode, 1 streams at 6: 12.5 ms"
exec sleep 900
"""


class FailureTest(Case):
    def test_wrong_kernels_fail_each_part_and_stop_none(self):
        parts = ["serve", "conformance", "model", "verify", "memcheck"]
        outcome = self.gpu_check(
            "--backend", "cuda", *parts, REPRISE_TEST_DEVICE="wrong"
        )
        self.assertEqual(outcome.verdicts.pop("cuda device"), "PASS")
        self.assertEqual(list(outcome.verdicts.values()), ["FAIL"] * 7, outcome.report)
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
            r"\nrejected kernels: [1-9]\d*\nbench BF16 --experimental-kernels: .* is rejected",
        )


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

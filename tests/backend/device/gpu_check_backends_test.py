"""Every part of gpu-check, for cuda on the emulated device and for vulkan on lavapipe."""

import re
import shutil
import subprocess
import unittest
from fnmatch import fnmatchcase

import tomllib
from gpu_check.plan import DEFAULT_PLAN, read_plan
from gpu_check.shaped_gguf import Shape
from gpu_check.suites import names_in_listing, tests_matching

from tests.backend.device.gpu_check_harness import HAS_CUPTI, HAS_VULKAN, Case

LLAMA_CPP = shutil.which("llama-batched-bench")
ON_CPU = "--llama-cpp-on-cpu"
# The tests of device_test that no step is to run: each one's pattern, and the reason.
EXCLUDED_TESTS: dict[str, str] = {}
PEER = """#!/bin/sh
[ "$1" = "two words" ] || exit 1
echo "Emulated GPU torch 2.11.0"
echo "decode, 1 streams at 6: 500.25 ms, 2 tok/s"
echo "decode, 99 streams at 6: 1.00 ms, 99000 tok/s"
echo "prefill, 9 tokens, FLASH_ATTENTION: 700.5 ms, 13 tok/s; attention 2.0 ms, 1 TFLOP/s"
echo "prefill, 9 tokens, CUDNN_ATTENTION: 900.5 ms, 10 tok/s; attention 1.0 ms, 2 TFLOP/s"
"""
# Prints nothing on every other run, as llama.cpp does when it loses its log.
FORGETFUL_LLAMA_CPP = """#!/bin/sh
if rm "$0.ran" 2>/dev/null; then
  echo '{"t_pp": 0.25, "t_tg": 0.5, "tg": 2}'
else
  touch "$0.ran"
fi
"""


class EveryPartTest(Case):
    def assert_every_step_passes(self, outcome, backend, skipped):
        steps = [step["name"] for step in self.plan["backends"][backend]["steps"]]
        skipped = [*skipped, *([] if LLAMA_CPP else ["llama.cpp"])]
        self.assertEqual(
            {name: outcome.verdicts.get(f"{backend} {name}") for name in steps},
            {name: "SKIP" if name in skipped else "PASS" for name in steps},
            outcome.report,
        )
        self.assertEqual(outcome.status, 0, outcome.report)
        self.assertRegex(
            outcome.report, r"alone: 6 answers .*; [1-9]\d* of \d+ drafted"
        )
        self.assertRegex(
            outcome.report, r"beside 2 streams: .*; [1-9]\d* of \d+ drafted"
        )
        self.assertRegex(
            outcome.report, r"\ngRPC, one with a schema .*\| [\d.]+ +\| \d+\n"
        )
        self.assertRegex(outcome.report, r"in the crowd: \d other streams ran")
        self.assertIn("The layer as recorded", outcome.report)
        for rate in (
            "gRPC, one with a schema",
            "gRPC, none with a schema",
            "in process",
        ):
            self.assertRegex(outcome.report, rf"\n{rate} +\| \d")
        self.assertEqual(
            len(outcome.rows()), len(self.plan["backends"][backend]["cells"])
        )
        for row in outcome.rows():
            self.assertGreater(float(row["ms"]), 0)
            if "FP8" in row["weights"] or "adapters" in row["weights"]:
                self.assertRegex(row["speed"], r"^[\d.]+x BF16")
                self.assertFalse(row.get("llama.cpp"))
            elif LLAMA_CPP:
                self.assertRegex(row["llama.cpp"], r"^[\d.]+ \([\d.]+x")

    def assert_kernels_add_up(self, report):
        """The emulated kernels last 10 us each, of which 3 us may overlap the kernel before."""
        profiles = re.findall(
            r"^streams .*: (\S+) ms, .* for (\S+) ms\n.*\n((?: +\d.*\n)+)",
            report,
            re.MULTILINE,
        )
        self.assertEqual(len(profiles), 12)
        for total, idle, table in profiles:
            rows = [line.split(maxsplit=5) for line in table.splitlines()]
            busy, each = sum(float(r[0]) for r in rows), [float(r[3]) for r in rows]
            self.assertAlmostEqual(busy / 1000 + float(idle), float(total), delta=0.002)
            self.assertEqual(min(each), 7)
            self.assertLessEqual(max(each), 10)
            self.assertRegex(table, r"  [A-Za-z]*Attention")

    def test_cuda(self):
        flags = ["--peer", f"{self.save_program('peer', PEER)} 'two words'"]
        flags += ["--llama-cpp", LLAMA_CPP, ON_CPU] if LLAMA_CPP else []
        outcome = self.gpu_check(
            *flags, VK_ICD_FILENAMES=self.folder / "no-driver.json"
        )
        labels = ("BF16", "Q4_K_M", "Q8_0", "BF16 hybrid")
        profiles = [f"kernels {weights}" for weights in labels]
        self.assert_every_step_passes(outcome, "cuda", [] if HAS_CUPTI else profiles)
        self.assertEqual(outcome.verdicts["vulkan"], "SKIP")
        self.assertIn("--experimental-kernels", list(outcome.verdicts)[-1])
        self.assertIn("========= RACECHECK SUMMARY", outcome.report)
        if HAS_CUPTI:
            self.assert_kernels_add_up(outcome.report)
        rows = outcome.rows()
        for row in rows:
            is_plain = not re.search("experts|hybrid|cache|adapters", row["weights"])
            self.assertEqual(bool(row["--experimental-kernels"]), is_plain)
        self.assertRegex(outcome.report, r"\$ \S+ bench .* --kv-cache-type fp8")
        self.assertRegex(rows[0]["target"], r"^[\d.]+ (met|MISSED)$")
        self.assertEqual(
            {row["work"]: row["peer"].split()[0] for row in rows if row["peer"]},
            {"1 stream at 6": "500.25", "a prompt of 9": "700.50"},
        )

    @unittest.skipUnless(HAS_VULKAN, "the build has no vulkan back end")
    def test_vulkan(self):
        flags = (
            ["--llama-cpp", LLAMA_CPP.rpartition("/")[0], ON_CPU] if LLAMA_CPP else []
        )
        outcome = self.gpu_check("--backend", "vulkan", "--device", "llvmpipe", *flags)
        self.assert_every_step_passes(outcome, "vulkan", [])


class OptionsTest(Case):
    def test_parts_run_in_the_order_given(self):
        self.report = self.folder / "elsewhere.txt"
        outcome = self.gpu_check(
            "racecheck", "--backend", "cuda", "conformance", "--report", self.report
        )
        self.assertEqual(
            list(outcome.verdicts),
            ["cuda device", "cuda racecheck", "cuda conformance"],
        )
        self.assertEqual({row["ms"] for row in outcome.rows()}, {"not run"})

    def test_a_named_model_replaces_the_plans_and_has_no_targets(self):
        cuda = self.plan["backends"]["cuda"]
        cuda["weights"]["BF16"]["model"] = "random:no-such-model"
        cuda["steps"] = [
            self.step(name) for name in ("rates", "bench BF16", "bench Q8_0")
        ]
        cuda["cells"][1:-1] = [{"weights": "BF16", "prompt": n} for n in (5000, 5)]
        outcome = self.gpu_check("--backend", "cuda", "--model", self.model, "bench")
        self.assertEqual(outcome.status, 0, outcome.report)
        self.assertIn(f"--model {self.model} --quantize q8_0", outcome.report)
        self.assertRegex(
            outcome.report, "SKIP .* a prompt of 5,000: .* context holds 1024"
        )
        rows = outcome.rows()
        self.assertEqual(
            [row["ms"] == "not run" for row in rows], [False, True, False, False]
        )
        self.assertEqual({row["target"] + row["of the limit"] for row in rows}, {""})

    def test_a_named_model_does_not_stand_in_for_the_experts(self):
        names = ("bench BF16 experts", "verify experts")
        self.plan["backends"]["cuda"]["steps"] = [self.step(name) for name in names]
        outcome = self.gpu_check("--backend", "cuda", "--model", self.model)
        self.assertEqual(outcome.verdicts, {f"cuda {name}": "SKIP" for name in names})

    def test_only_the_experts_may_be_too_large_for_the_card(self):
        cuda = self.plan["backends"]["cuda"]
        cuda["steps"] = [self.step("bench BF16"), self.step("bench BF16 experts")]
        for label in ("BF16", "BF16 experts"):
            cuda["weights"][label]["model"] = "random:qwen3-30b-a3b"
        outcome = self.gpu_check("--backend", "cuda")
        self.assertEqual(outcome.verdicts["cuda bench BF16"], "FAIL")
        self.assertRegex(
            outcome.report, "SKIP cuda bench BF16 experts.* the model needs"
        )

    def test_llama_cpp_runs_again_if_it_printed_no_result(self):
        program = self.save_program("forgetful", FORGETFUL_LLAMA_CPP)
        outcome = self.gpu_check(
            "--backend", "cuda", "peers", "--llama-cpp", program, ON_CPU
        )
        self.assertEqual(outcome.verdicts["cuda llama.cpp"], "PASS", outcome.report)
        times = {row["llama.cpp"] for row in outcome.rows() if row.get("llama.cpp")}
        self.assertEqual(times, {"250.00"})

    def test_wrong_usage_runs_nothing(self):
        for words, cause in [
            (["sevre"], "unknown part: sevre"),
            (["--backend", "cpu"], "unknown back end: cpu"),
            (["--budget", "0"], "--budget"),
            (["--llama-cpp", self.folder], "llama-batched-bench"),
            (["--plan", self.model], "tiny.gguf"),
        ]:
            with self.subTest(cause):
                process = self.start(*words)
                self.assertIn(cause, process.stderr.read())
                self.assertEqual(process.wait(), 2)
                self.assertFalse(self.report.exists())


class RealPlanTest(Case):
    """What the small plan replaces."""

    def output_of(self, program, *words):
        command = [self.programs / program, *words]
        return subprocess.run(
            command, capture_output=True, text=True, check=True
        ).stdout

    def test_each_pattern_matches_a_test(self):
        listing = self.output_of("device_test", "--gtest_list_tests").splitlines()
        for plan in read_plan(DEFAULT_PLAN).values():
            for step in plan.steps:
                if step.action == "tests":
                    self.assertTrue(
                        tests_matching(names_in_listing(listing), step, plan.name)
                    )

    def test_each_test_is_in_a_step_or_excluded(self):
        names = names_in_listing(
            self.output_of("device_test", "--gtest_list_tests").splitlines()
        )
        left = set(names)
        for plan in read_plan(DEFAULT_PLAN).values():
            for step in plan.steps:
                if step.action == "tests" and not step.sanitizer:
                    left -= set(tests_matching(names, step, plan.name))
        for pattern, reason in EXCLUDED_TESTS.items():
            excluded = {name for name in left if fnmatchcase(name, pattern)}
            self.assertTrue(excluded and reason, pattern)
            left -= excluded
        self.assertEqual(left, set())

    def test_each_model_exists(self):
        plans = read_plan(DEFAULT_PLAN).values()
        for model in {m for plan in plans for step in plan.steps for m in step.models}:
            self.output_of(
                "reprise", "inspect", "--backend", "cpu", "--model", *model.split()
            )

    def test_each_shape_is_that_of_the_random_model(self):
        for name, s in tomllib.loads(DEFAULT_PLAN.read_text())["shapes"].items():
            words = ["inspect", "--backend", "cpu", "--model", f"random:{name}"]
            text = self.output_of("reprise", *words)
            replays = re.findall(r"one ([\w ]+) replayed (\d+) times", text)
            self.assertEqual(sum(int(count) for _, count in replays), s["layers"])
            sliding = sum(int(count) for kind, count in replays if "sliding" in kind)
            self.assertEqual(sliding, s.get("sliding_layers", 0))
            recurrent = sum(int(n) for kind, n in replays if "recurrent" in kind)
            self.assertEqual(recurrent, Shape(**s).recurrent_layers)
            for tensor, rows in [
                ("q_proj", s["query_heads"] * s["head_size"]),
                ("k_proj", s["kv_heads"] * s["head_size"]),
                ("up_proj", s["mlp"] * s.get("experts", 1)),
            ]:
                self.assertRegex(text, rf"{tensor}.weight +\[{rows}, {s['hidden']}\]")

"""gpu-check's arithmetic, its comparison of answers, and the GGUF files that it writes."""

import copy
import dataclasses
import json
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path
from unittest import mock

from gpu_check import same_bits, shaped_gguf, table
from gpu_check.context import Figures, LoadRound
from gpu_check.plan import DEFAULT_PLAN, Cell, Rates, read_plan
from gpu_check.report import Failure

from tests.backend.device.gpu_check_harness import QUANTISED_SHAPE, Outcome

CUDA = read_plan(DEFAULT_PLAN)["cuda"]
CELLS = {(cell.weights, cell.work): cell for cell in CUDA.cells}
H100 = Rates(copy=3000, matrix=790)
LLAMA_QUANTIZE = shutil.which("llama-quantize")
# For the Python that has the gguf package: each matrix's type, mean, and variance times width.
DESCRIBE_MATRICES = """
import gguf, json, sys
found = {}
for t in gguf.GGUFReader(sys.argv[1]).tensors:
    x = gguf.dequantize(t.data, t.tensor_type) * int(t.shape[0]) ** 0.5
    if x.ndim == 2:
        found[t.name] = t.tensor_type.name, float(x.mean()), float(x.var())
print(json.dumps(found))
"""


class TargetTest(unittest.TestCase):
    def target(self, work, rates, weights="BF16"):
        return table.target_ms(CELLS[weights, work], CUDA, rates)

    def test_floors_follow_from_the_models_size(self):
        # Qwen3-14B has 13.2e9 weights in its layers and 0.78e9 in its head, and 160 KiB a token.
        for work, floor in [
            ("1 stream at 200", (27.98e9 + 200 * 163_840) / 3e9),
            ("16 streams at 3,500", (27.98e9 + 56_000 * 163_840) / 3e9),
            ("a prompt of 32,000", 32_000 * (26.42e9 + 16_000 * 819_200) / 790e9),
        ]:
            found = table.floor_ms(CELLS["BF16", work], CUDA.weights["BF16"], H100)
            self.assertAlmostEqual(found / floor, 1, places=3)

    def test_a_target_scales_with_the_rate_that_bounds_its_cell(self):
        for work, on_h100, more_bandwidth, fewer_products in [
            ("1 stream at 200", 9.7, 4.85, 9.7),
            ("a prompt of 2,048", 92, 92, 368),
        ]:
            self.assertAlmostEqual(self.target(work, H100), on_h100)
            self.assertAlmostEqual(self.target(work, Rates(6000, 790)), more_bandwidth)
            self.assertAlmostEqual(
                self.target(work, Rates(3000, 790 / 4)), fewer_products
            )
        self.assertGreater(
            self.target("256 streams at 200", Rates(3000, 790 / 4)), 2 * 17
        )
        self.assertEqual(self.target("1 stream at 200", Rates()), 0)
        expected = (13.99e9 * 34 / 32 + 200 * 163_840) / (0.8 * 3e9)
        self.assertAlmostEqual(
            self.target("1 stream at 200", H100, "Q8_0"), expected, places=2
        )

    def test_the_tables_say_what_is_met_and_what_is_not_measured(self):
        figures = Figures(rates=H100)
        one, many = CELLS["BF16", "1 stream at 200"], CELLS["BF16", "32 streams at 200"]
        figures.times[""] = {one: 10, many: 10}
        figures.times["peer"] = {one: 12, many: 9}
        figures.load_rounds[False] = [LoadRound(3000, 11, 0), LoadRound(3100, 10.5, 0)]
        figures.load_rounds[True] = [LoadRound(2900, 14.25, 7), LoadRound(3100, 12, 2)]
        text = "\n".join(table.summary(CUDA, figures, has_targets=True))
        self.assertEqual(
            [list(row.values())[2:] for row in Outcome(0, text).rows()[:3]],
            [
                ["10.00", "93%", "9.70 MISSED", "9.70", "12.00 (1.20x, 1x met)"],
                ["10.00", "97%", "11.00 met", "11.00", "9.00 (0.90x, 1x MISSED)"],
                ["not run", "", "12.00", "12.00", ""],
            ],
        )
        self.assertRegex(text, r"none with a schema +\| 3050 +\| 98.4% +\| 97% met")
        self.assertRegex(text, r"in process +\| 3200 +\| 93.8% +\| 95% MISSED")
        self.assertRegex(text, r"one with a schema +\| 3000 [ |]+ 14.25 +\| 9\n")

    def test_fp8_is_set_beside_bf16(self):
        figures = Figures(rates=H100)
        for work, bf16, fp8 in [
            ("1 stream at 200", 9, 6),
            ("a prompt of 2,048", 90, 120),
        ]:
            figures.times[""] |= {CELLS["BF16", work]: bf16, CELLS["FP8", work]: fp8}
        text = "\n".join(table.summary(CUDA, figures, has_targets=True))
        self.assertEqual(
            [(r["target"], r["speed"]) for r in Outcome(0, text).rows() if r["speed"]],
            [("6.06 met", "1.50x BF16, 1x met"), ("", "0.75x BF16, 0.85x MISSED")],
        )

    def test_fp8_takes_a_byte_for_each_number_beside_its_scales(self):
        # Qwen3-14B's head stays in BF16. A token has 640 keys and values of 128 numbers.
        for label, work, expected in [
            ("FP8", "1 stream at 200", 13.212e9 * 132 / 128 + 1.556e9 + 200 * 163_840),
            ("BF16, FP8 cache", "16 streams at 3,500", 27.98e9 + 56_000 * 640 * 130),
        ]:
            size = table.bytes_and_operations(CELLS[label, work], CUDA.weights[label])[
                0
            ]
            self.assertAlmostEqual(size / expected, 1, places=3)

    def test_the_unscaled_target_stands_beside_the_scaled_one(self):
        lines = table.summary(CUDA, Figures(rates=Rates(1500, 790)), has_targets=True)
        row = Outcome(0, "\n".join(lines)).rows()[0]
        self.assertEqual((row["target"], row["H100 target"]), ("19.40", "9.70"))

    def test_only_the_experts_that_a_step_reads_count(self):
        # Qwen3-30B-A3B has 28.99e9 weights in its experts, 1.230e9 in its attention, routers and
        # head (the routers' 12.6e6 count as F32), and 96 KiB a token. A row takes a sixteenth of the experts, and 128 take nearly all.
        for streams, work, share in [
            (1, "1 stream at 200", 1 / 16),
            (128, "128 streams at 200", 0.9997),
        ]:
            size, operations = table.bytes_and_operations(
                CELLS["BF16 experts", work], CUDA.weights["BF16 experts"]
            )
            expected = 2 * (1.230e9 + share * 28.99e9 + 12.6e6) + streams * 200 * 98_304
            self.assertAlmostEqual(size / expected, 1, places=3)
            expected = streams * (2 * (1.230e9 + 28.99e9 / 16) + 200 * 786_432)
            self.assertAlmostEqual(operations / expected, 1, places=3)

    def test_a_hybrid_moves_its_states_and_a_quarter_of_a_cache(self):
        # Qwen3.5-9B has 48 MiB of state, and 4 KiB a token in each of 8 layers.
        one, three = (
            table.bytes_and_operations(
                Cell("", streams=streams, position=100), CUDA.weights["BF16 hybrid"]
            )[0]
            for streams in (1, 3)
        )
        self.assertAlmostEqual((three - one) / 2, 2 * 48 * 2**20 + 100 * 8 * 4096)

    def test_a_sliding_layer_reads_only_its_window(self):
        # gpt-oss-20b has 2 KiB a token in each of 24 layers, and 12 of them see 128 tokens.
        weights = CUDA.weights["MXFP4 experts"]
        near, far = (
            table.bytes_and_operations(Cell("", position=position), weights)[0]
            for position in (100, 1000)
        )
        self.assertAlmostEqual(far - near, 2048 * 12 * (900 + 28), places=2)


class SameBitsTest(unittest.TestCase):
    def test_any_difference_fails(self):
        scores = {
            "token_logprobs": [-1.0, -2.0],
            "top_logprobs": [{"a": -1.0}, {"c": -0.5}],
        }
        answer = {"text": "ab", "token_ids": [1, 2], "logprobs": scores}
        same_bits.require_same_answer("", answer, copy.deepcopy(answer))
        for change in [
            {"token_ids": [1, 3]},
            {"token_ids": [1]},
            {"text": "ac"},
            {"logprobs": scores | {"token_logprobs": [-1.0, -2.0 - 2**-22]}},
            {
                "logprobs": scores
                | {"top_logprobs": [{"a": -1.0}, {"c": -0.5 - 2**-24}]}
            },
        ]:
            with self.subTest(change), self.assertRaises(Failure):
                same_bits.require_same_answer("", answer, answer | change)

    def test_each_probe_that_is_to_draft_must_do_so_itself(self):
        def answer(*accepted):
            """The server has accepted that many tokens at each scrape."""
            names = [
                f"spec_decode_num_{kind}_tokens_total" for kind in ("draft", "accepted")
            ]
            server = mock.MagicMock()
            server.metrics.side_effect = [dict.fromkeys(names, n) for n in accepted]
            same_bits.answer_in_turn(
                server, {name: {} for name in same_bits.MUST_DRAFT}, "there"
            )

        answer(0, 5, 5, 9)
        with self.assertRaisesRegex(
            Failure, "under a schema: there, drafts went untested"
        ):
            answer(0, 0, 0, 9)
        with self.assertRaisesRegex(
            Failure, "right drafts: there, drafts went untested"
        ):
            answer(0, 5, 5, 5)

    def test_a_crowd_must_share_the_steps_to_their_end(self):
        def metrics(steps, tokens, running):
            names = ("steps_total", "generation_tokens_total", "num_requests_running")
            return dict(zip(names, (steps, tokens, running), strict=True))

        before, answers = metrics(5, 100, 8), [{"token_ids": [0] * 50}]
        self.assertIn(
            "8.0 tokens",
            same_bits.require_crowd(before, metrics(55, 550, 8), answers, 8),
        )
        for after in (metrics(55, 550, 0), metrics(55, 200, 8)):
            with self.assertRaises(Failure):
                same_bits.require_crowd(before, after, answers, 8)


@unittest.skipUnless(LLAMA_QUANTIZE, "llama.cpp and the gguf package are not on PATH")
class GgufTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def write(self, mix, layers):
        shape = dataclasses.replace(shaped_gguf.Shape(**QUANTISED_SHAPE), layers=layers)
        shaped_gguf.write_file(shape, mix, self.folder / mix)
        return self.folder / mix

    def matrices(self, path):
        python = Path(LLAMA_QUANTIZE).with_name("python3")
        return json.loads(
            subprocess.check_output([python, "-c", DESCRIBE_MATRICES, path])
        )

    def test_q4_k_m_has_the_types_that_llama_quantize_chooses(self):
        theirs = self.folder / "theirs"
        command = [LLAMA_QUANTIZE, self.write("BF16", 40), theirs, "Q4_K_M", "1"]
        subprocess.run(command, check=True, capture_output=True)
        ours, expected = (
            {name: found[0] for name, found in self.matrices(path).items()}
            for path in (self.write("Q4_K_M", 40), theirs)
        )
        self.assertEqual(ours, expected)
        self.assertEqual(set(ours.values()), {"Q4_K", "Q6_K"})

    def test_matrices_keep_the_size_of_their_inputs(self):
        for mix in shaped_gguf.MIXES:
            for name, (_, mean, variance) in self.matrices(self.write(mix, 1)).items():
                with self.subTest(f"{mix} {name}"):
                    self.assertAlmostEqual(mean, 0, delta=0.05)
                    self.assertTrue(0.25 < variance < 4, variance)

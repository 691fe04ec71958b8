"""What the build makes of the CUDA toolkit that it finds."""

import os
import re
import struct
import tempfile
import unittest
from pathlib import Path

from roots import PROJECT, run

MODULE = Path("bin/libreprise_cuda.so")


def machine_code_in(binary: bytes) -> set[int]:
    """The architectures, such as 90, for which the binary's fatbins hold machine code."""
    architectures = set()
    for fatbin in re.finditer(
        re.escape(struct.pack("<IHH", 0xBA55ED50, 1, 16)), binary
    ):
        (size,) = struct.unpack_from("<Q", binary, fatbin.end())
        entry = fatbin.end() + 8
        end = entry + size
        while entry < end:
            kind, _, header, payload = struct.unpack_from("<HHIQ", binary, entry)
            if kind == 2:
                architectures.add(struct.unpack_from("<I", binary, entry + 28)[0])
            entry += header + payload
    return architectures


def configure(folder: str, programs: dict[str, str], *options: str) -> Path:
    """Configures a build in `folder`, with scripts of these names first on PATH."""
    for name, script in programs.items():
        Path(folder, name).write_text(f"#!/bin/sh\n{script}\n")
        Path(folder, name).chmod(0o755)
    build = Path(folder, "build")
    environment = ["env", "-u", "CUDACXX", f"PATH={folder}:{os.environ['PATH']}"]
    cmake = ["cmake", "-S", PROJECT, "-B", build, "-GNinja", "-DREPRISE_TESTS=OFF"]
    run(*environment, *cmake, *options)
    return build


class Toolkit(unittest.TestCase):
    def test_one_that_is_too_old_is_left_out_with_the_reason(self):
        with tempfile.TemporaryDirectory() as folder:
            version = "echo 'Cuda compilation tools, release 12.0, V12.0.140'"
            build = configure(folder, {"nvcc": version})
            nvcc = Path(folder, "nvcc")
            self.assertEqual(
                (build / "why-no-cuda.txt").read_text(),
                f"{nvcc} is CUDA 12.0, and 12.3 or newer is needed",
            )
            targets = run("ninja", "-C", build, "-t", "targets", "all")
            self.assertIn("bin/reprise:", targets)
            self.assertNotIn("libreprise_cuda", targets)

    @unittest.skipUnless(MODULE.exists(), "the CUDA back end was not built")
    def test_a_native_build_is_only_for_the_cards_that_are_there(self):
        cases = {
            "echo 8.6; echo 7.5; echo 8.6": {"sm_86"},
            "echo 9.0": {"sm_90", "sm_90a"},
            "echo 99.0": {"sm_80", "compute_90"},
            "exit 9": {"sm_80", "compute_90"},
        }
        with tempfile.TemporaryDirectory() as folder:
            for listing, expected in cases.items():
                native = "-DREPRISE_CUDA_ARCHITECTURES=native"
                build = configure(folder, {"nvidia-smi": listing}, native)
                commands = run("ninja", "-C", build, "-t", "commands", MODULE)
                self.assertEqual(set(re.findall(r",code=(\w+)", commands)), expected)

    @unittest.skipUnless(MODULE.exists(), "the CUDA back end was not built")
    def test_the_module_has_machine_code_for_every_card_that_it_knows(self):
        cache = Path("CMakeCache.txt").read_text()
        if "REPRISE_CUDA_ARCHITECTURES:STRING=all" not in cache:
            self.skipTest("this build is for some cards only")
        nvcc = re.search("^CMAKE_CUDA_COMPILER:.*=(.*)", cache, re.MULTILINE)[1]
        known = set(map(int, re.findall(r"sm_(\d+)", run(nvcc, "--list-gpu-code"))))
        self.assertLessEqual(
            {80, 89, 90, 100, 120} & known, machine_code_in(MODULE.read_bytes())
        )


if __name__ == "__main__":
    unittest.main()

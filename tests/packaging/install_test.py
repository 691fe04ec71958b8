"""What `cmake --install` and CPack make of the build in the current folder."""

import shutil
import tempfile
import unittest
from pathlib import Path

from roots import PROJECT, attempt, run

GPUS = [
    name for name in ("cuda", "vulkan") if Path(f"bin/libreprise_{name}.so").exists()
]
SERVER_FILES = {
    "bin/reprise",
    "include/reprise/v1/inference.proto",
    "share/reprise/templates/smollm2-tools.jinja",
    "lib/reprise/reprise",
    "lib/systemd/system/reprise-nvidia.service",
    "lib/systemd/system/reprise.service",
}


def new_folder() -> Path:
    folder = tempfile.mkdtemp()
    unittest.addModuleCleanup(shutil.rmtree, folder)
    return Path(folder)


def files_in(folder: Path) -> set[str]:
    return {
        str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()
    }


class Install(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.everything = new_folder()
        run(
            "env",
            f"DESTDIR={cls.everything}",
            "cmake",
            "--install",
            ".",
            "--prefix",
            "/a prefix",
        )
        cls.prefix = cls.everything / "a prefix"

    def test_puts_these_files_under_the_prefix_and_no_others(self):
        expected = SERVER_FILES | {f"lib/reprise/libreprise_{name}.so" for name in GPUS}
        self.assertEqual(
            files_in(self.everything), {f"a prefix/{name}" for name in expected}
        )

    @unittest.skipUnless(GPUS, "no GPU back end was built")
    def test_binary_loads_the_installed_modules(self):
        for name in GPUS:
            inspect = [
                "inspect",
                "--model=random:qwen3-0.6b",
                f"--backend={name}",
                "--device=none",
            ]
            log = attempt(
                "env", "LD_DEBUG=files", self.prefix / "bin/reprise", *inspect
            ).stderr
            self.assertIn(
                f"calling init: {self.prefix}/lib/reprise/libreprise_{name}.so", log
            )

    @unittest.skipUnless(shutil.which("systemd-analyze"), "there is no systemd")
    def test_unit_is_valid_and_hardened(self):
        text = (self.prefix / "lib/systemd/system/reprise.service").read_text()
        unit = new_folder() / "reprise.service"
        unit.write_text(
            text.replace("ExecStart=reprise", f'ExecStart="{self.prefix}/bin/reprise"')
        )
        verified = attempt("systemd-analyze", "verify", unit)
        self.assertNotIn(
            "reprise", verified.stderr
        )  # A setting that it ignores is only a warning.
        self.assertEqual(verified.returncode, 0, verified.stderr)
        run("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)


@unittest.skipUnless(shutil.which("dpkg-shlibdeps"), "this is not Debian or Ubuntu")
class Packages(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        folder = new_folder()
        run("cpack", "-B", folder)
        cls.packages = {path.name.split("_")[0]: path for path in folder.glob("*.deb")}

    def unpack(self, name: str) -> Path:
        folder = new_folder()
        run("dpkg-deb", "--extract", self.packages[name], folder)
        return folder

    def field(self, name: str, field: str) -> str:
        return run("dpkg-deb", "--field", self.packages[name], field)

    def test_server_has_its_files_and_keeps_its_settings_private(self):
        root = self.unpack("reprise")
        expected = {f"usr/{name}" for name in SERVER_FILES} | {"etc/default/reprise"}
        self.assertEqual(files_in(root), expected)
        self.assertEqual((root / "etc/default/reprise").stat().st_mode & 0o777, 0o600)
        conffiles = run("dpkg-deb", "--info", self.packages["reprise"], "conffiles")
        self.assertEqual(conffiles, "/etc/default/reprise")
        version = run(root / "usr/bin/reprise", "--version")
        self.assertEqual(version, "reprise " + self.field("reprise", "Version"))

    def test_server_alone_names_the_package_of_a_gpu_back_end(self):
        binary = self.unpack("reprise") / "usr/bin/reprise"
        result = attempt(
            binary, "inspect", "--model=random:qwen3-0.6b", "--backend=vulkan"
        )
        self.assertEqual(result.returncode, 1)
        self.assertIn("install the package reprise-vulkan", result.stderr)

    def test_server_needs_its_libraries_and_none_for_gpus(self):
        needs = self.field("reprise", "Depends") + self.field("reprise", "Recommends")
        for name in (
            "ca-certificates",
            "libcurl4",
            "libgrpc++",
            "libpcre2-8-0",
            "libprotobuf",
        ):
            self.assertIn(name, needs)
        self.assertNotRegex(needs, "vulkan|cuda|cublas|-dev")

    def test_each_gpu_back_end_is_a_package_for_this_version(self):
        self.assertEqual(
            set(self.packages), {"reprise", *(f"reprise-{name}" for name in GPUS)}
        )
        for name in GPUS:
            package = f"reprise-{name}"
            module = f"usr/lib/reprise/libreprise_{name}.so"
            self.assertEqual(files_in(self.unpack(package)), {module})
            needs = self.field(package, "Depends")
            self.assertIn(f"reprise (= {self.field('reprise', 'Version')})", needs)
            self.assertEqual("libvulkan1" in needs, name == "vulkan")


class ImageContext(unittest.TestCase):
    def test_has_all_that_cmake_reads(self):
        context = new_folder()
        rules = (PROJECT / ".dockerignore").read_text().splitlines()
        kept = [rule[1:] for rule in rules if rule.startswith("!")]
        run("env", "--chdir", PROJECT, "cp", "--recursive", "--parents", *kept, context)
        options = ["-GNinja", "-DREPRISE_TESTS=OFF", "-DREPRISE_CUDA=OFF"]
        run("cmake", "-S", context, "-B", context / "build", *options)


if __name__ == "__main__":
    unittest.main()

"""The units as systemd reads them, with their commands run against a stand-in for NVIDIA's driver."""

import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import unittest
from pathlib import Path

from roots import PROJECT, attempt

# Like the real program, it takes -c as a number of the UVM module if -u is given. The device files
# appear in the current folder.
NVIDIA_MODPROBE = """#!/bin/sh
case "$*" in
  "-u -c 0") : >nvidia-uvm; : >nvidia-uvm-tools ;;
  "-c 255") : >nvidiactl ;;
  "-c "*) : >"nvidia$2" ;;
  "-m") : >nvidia-modeset ;;
  *) exit 1 ;;
esac
"""


@unittest.skipUnless(shutil.which("systemd-analyze"), "there is no systemd")
class Units(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def settings(self, unit: str) -> str:
        """All that systemd has taken from the unit's file, and its defaults."""
        for file in (PROJECT / "deploy/systemd").glob("*.service"):
            text = file.read_text().replace("ExecStart=reprise", "ExecStart=true")
            (self.folder / file.name).write_text(text)
        verify = ["systemd-analyze", "verify", str(self.folder / unit)]
        verified = attempt(*verify)
        self.assertEqual(verified.returncode, 0, verified.stderr)
        self.assertNotIn("reprise", verified.stderr)
        return attempt("env", "SYSTEMD_LOG_LEVEL=debug", *verify).stdout

    def commands(self, unit: str, setting: str) -> list[list[str]]:
        listed = re.search(
            rf"-> {setting}:\n((\s*Command Line: .*\n)+)", self.settings(unit)
        )
        assert listed, f"{unit} has no {setting}"
        return [
            [word.replace(r"\$", "$").replace("$$", "$") for word in shlex.split(line)]
            for line in re.findall(r"Command Line: (.*)", listed[1])
        ]

    def test_every_device_file_that_cuda_opens_is_made(self):
        programs, devices, driver = (
            self.folder / name for name in ("bin", "dev", "proc")
        )
        programs.mkdir()
        devices.mkdir()
        for name in ("sh", "sed"):
            (programs / name).symlink_to(f"/bin/{name}")
        (programs / "udevadm").symlink_to("/bin/true")
        (programs / "nvidia-modprobe").write_text(NVIDIA_MODPROBE)
        (programs / "nvidia-modprobe").chmod(0o755)
        for address, minor in (("0000:01:00.0", 3), ("0000:81:00.0", 0)):
            card = driver / "gpus" / address
            card.mkdir(parents=True)
            (card / "information").write_text(
                f"Model: \t\t NVIDIA L4\nBus Location: \t {address}\nDevice Minor: \t {minor}\n"
            )

        for command in self.commands("reprise-nvidia.service", "ExecStart"):
            words = [
                word.replace("/proc/driver/nvidia", str(driver)) for word in command
            ]
            subprocess.run(words, cwd=devices, env={"PATH": str(programs)}, check=True)
        self.assertEqual(
            {path.name for path in devices.iterdir()},
            {
                "nvidiactl",
                "nvidia0",
                "nvidia3",
                "nvidia-uvm",
                "nvidia-uvm-tools",
                "nvidia-modeset",
            },
        )

    def test_device_files_are_made_before_each_start_and_outside_the_sandbox(self):
        server = self.settings("reprise.service")
        self.assertIn("\tWants: reprise-nvidia.service", server)
        self.assertIn("\tAfter: reprise-nvidia.service", server)
        devices = self.settings("reprise-nvidia.service")
        for setting in (
            "Type: oneshot",
            "RemainAfterExit: no",
            "DevicePolicy: auto",
            "DynamicUser: no",
        ):
            self.assertIn(f"\t{setting}\n", devices)

    def test_server_needs_no_nvidia_driver(self):
        self.assertNotRegex(
            self.settings("reprise.service"),
            r"\t(Requires|Requisite|BindsTo|Condition\w+|Assert\w+): .*nvidia",
        )

    def test_server_is_restarted_when_it_exits_with_1(self):
        self.assertIn("\tRestart: on-failure\n", self.settings("reprise.service"))
        # systemd does not print these two settings.
        text = (self.folder / "reprise.service").read_text()
        spared = re.findall(
            r"^(?:RestartPrevent|Success)ExitStatus=(.*)", text, re.MULTILINE
        )
        self.assertEqual(spared, ["2"])

    def test_reload_sends_sighup_to_the_server(self):
        (command,) = self.commands("reprise.service", "ExecReload")
        with subprocess.Popen(
            ["env", "--default-signal=HUP", "cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as server:
            # Once it has echoed a byte, the signal is no longer ignored, even under nohup.
            assert server.stdin and server.stdout
            server.stdin.write(b"x")
            server.stdin.flush()
            server.stdout.read(1)
            subprocess.run(
                [word.replace("${MAINPID}", str(server.pid)) for word in command],
                check=True,
            )
        self.assertEqual(server.returncode, -signal.SIGHUP)


if __name__ == "__main__":
    unittest.main()

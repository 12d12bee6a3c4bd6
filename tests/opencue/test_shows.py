"""What `doctor` makes of the shows that a Cuebot lists."""

import contextlib
import subprocess

from opencue_proto import show_pb2
from scheduler import Scheduler


def test_doctor_fails_a_host_that_would_refuse_the_rust_scheduler(request, tmp_path):
    with contextlib.ExitStack() as cleanup:
        cuebot = Scheduler()
        command = [
            request.config.getoption("--framewarden"),
            "doctor",
            "--listen=127.0.0.1:0",
            f"--scheduler=127.0.0.1:{cuebot.serve(cleanup)}",
            f"--state-dir={tmp_path}",
        ]

        def doctor(*flags):
            return subprocess.run(
                [*command, *flags], env={}, check=False, text=True, capture_output=True
            )

        cuebot.shows.append(show_pb2.Show(name="old"))
        assert doctor().returncode == 0
        cuebot.shows.append(show_pb2.Show(name="new", scheduler_managed=True))
        refusing = doctor()
        assert refusing.returncode == 1
        assert "Rust scheduler books the shows new, and" in refusing.stdout
        assert doctor("--allow=192.0.2.9").returncode == 0

"""What docs/examples/to_opencue.py asks of a Cuebot, through OpenCue's own client."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import grpc
import pytest
from opencue_proto import cue_pb2, cue_pb2_grpc, job_pb2, job_pb2_grpc

SCRIPT = Path(__file__).parents[2] / "docs/examples/to_opencue.py"
JOB = """
command = ["sh", "-c", "echo #FRAME_START# \\"$A\\" > seen"]
frames = "1-5"
chunk = 2
memory = "1.5G"
timeout = "1h 30m"
llu-timeout = "90s"
output = "out.#ZFRAME#"

[env]
A = "a <b> & c"
"""


class Cuebot(job_pb2_grpc.JobInterfaceServicer, cue_pb2_grpc.CueInterfaceServicer):
    spec = None

    def GetSystemStats(self, request, context):
        return cue_pb2.CueGetSystemStatsResponse()

    def LaunchSpecAndWait(self, request, context):
        self.spec = ElementTree.fromstring(request.spec)
        return job_pb2.JobLaunchSpecAndWaitResponse(jobs={"jobs": [{"name": "launched"}]})


def submit(directory, job, *flags):
    """Gives the script's ending, and the spec that arrived."""
    cuebot, server = Cuebot(), grpc.server(ThreadPoolExecutor(1))
    job_pb2_grpc.add_JobInterfaceServicer_to_server(cuebot, server)
    cue_pb2_grpc.add_CueInterfaceServicer_to_server(cuebot, server)
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    (directory / "shot.toml").write_text(job)
    env = {"PATH": os.environ["PATH"], "HOME": directory, "USER": "ana", "CUEBOT_HOSTS": address}
    command = [sys.executable, SCRIPT, directory / "shot.toml", "--show", "testing", *flags]
    server.start()
    try:
        done = subprocess.run(command, check=False, env=env, text=True, capture_output=True)
    finally:
        server.stop(0)
    return done, cuebot.spec


def test_a_job_file_arrives_with_its_priority_and_dependency(tmp_path):
    done, spec = submit(tmp_path, JOB, "--priority", "50", "--then", "encode")
    assert (done.stdout, done.stderr) == ("launched\n", "Left out: output\n")
    assert spec.findtext("job/priority") == "50"
    depend = spec.find("depends/depend")
    assert depend.get("type") == "LAYER_ON_LAYER"
    assert [depend.findtext("deplayer"), depend.findtext("onlayer")] == ["then", "render"]

    render = spec.find("job/layers/layer[@name='render']")
    keys = ["chunk", "memory", "timeout", "timeout_llu", "env/key[@name='A']"]
    assert [render.findtext(key) for key in keys] == ["2", "1536m", "90", "2", "a <b> & c"]
    command = render.findtext("cmd").replace("#FRAME_START#", "3")
    subprocess.run(command, shell=True, check=True, cwd="/", env=os.environ | {"A": "x  y"})
    assert (tmp_path / "seen").read_text() == "3 x  y\n"


@pytest.mark.parametrize(
    ("line", "named"),
    [('image = "rocky"', "image"), ('memory = "512"', "512"), ('timeout = "5ms"', "5ms")],
)
def test_a_job_that_would_change_is_refused(tmp_path, line, named):
    done, spec = submit(tmp_path, f'command = "true"\n{line}')
    assert (done.returncode, spec) == (1, None)
    assert named in done.stderr

"""The integrators' example, and reflection, against the real binary."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import grpc
import pytest
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

BINARY = os.environ["FRAMEWARDEN"]
EXAMPLE = Path(__file__).parents[2] / "docs/examples/client.py"
RENDER = """#!/bin/sh
echo $1 >> runs
until [ -e go-$1 ]; do sleep 0.02; done
exit $1
"""


@pytest.fixture
def address():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"127.0.0.1:{free.getsockname()[1]}"


@pytest.fixture
def start(tmp_path):
    started = []

    def start(*words, **options):
        started.append(subprocess.Popen(words, cwd=tmp_path, text=True, **options))
        return started[-1]

    yield start
    for frame in range(1, 4):
        (tmp_path / f"go-{frame:04}").touch()
    for process in started:
        process.terminate()
        process.wait()


def wait_until(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_the_example_outlasts_an_agent_that_is_killed_in_mid_run(tmp_path, address, start):
    def ask(command):
        words = [BINARY, command, "--json", "--agent", address]
        return json.loads(subprocess.check_output(words))

    def text(name):
        return (tmp_path / name).read_text() if (tmp_path / name).exists() else ""

    (tmp_path / "render.sh").write_text(RENDER)
    (tmp_path / "render.sh").chmod(0o755)
    serve = [BINARY, "serve", "--scheduler", "none", "--listen", address, "--state-dir", "state"]
    serve += ["--run-as", "agent", "--cores", "2"]
    agent = start(*serve)
    client = start(sys.executable, EXAMPLE, address, tmp_path, stdout=subprocess.PIPE)
    wait_until(lambda: len(text("runs").split()) == 3)

    # One frame ends before the kill, one while no agent runs, and one under the next.
    (tmp_path / "go-0001").touch()
    wait_until(lambda: any(frame["settled"] for frame in ask("ps")))
    agent.kill()
    agent.wait()
    (tmp_path / "go-0002").touch()
    wait_until(lambda: "exitStatus" in text("logs/0002.log"))
    start(*serve)
    (tmp_path / "go-0003").touch()

    assert client.communicate(timeout=60)[0] == "[('0001', 1), ('0002', 2), ('0003', 3)]\n"
    assert sorted(text("runs").split()) == ["0001", "0002", "0003"]
    assert ask("status")["undelivered_reports"] == 0


def test_the_stub_has_reflection(address, start, tmp_path):
    start(BINARY, "stub", "--listen", address, "--state-dir", str(tmp_path / "stub"))
    with grpc.insecure_channel(address) as channel:
        grpc.channel_ready_future(channel).result(timeout=60)
        database = ProtoReflectionDescriptorDatabase(channel)
        assert "framewarden.v1.Stub" in database.get_services()
        file = database.FindFileContainingSymbol("framewarden.v1.Stub")
        assert "SubmitJob" in [method.name for method in file.service[0].method]

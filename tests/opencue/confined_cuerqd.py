"""OpenCue's `cuerqd`, kept to the test's own agent and directory."""

import os

from rqd import cuerqd, rqconstants

# If it cannot read its config it dials the usual port, where a real agent might obey it.
assert str(rqconstants.RQD_GRPC_PORT) == os.environ["AGENT_PORT"]


def launch(host, frame, send=cuerqd.RqdHost.launchFrame):
    """Its test frames would log to /mcp and /tmp."""
    frame.log_dir = os.environ["LOG_DIR"]
    send(host, frame)


cuerqd.RqdHost.launchFrame = launch
cuerqd.main()

"""PostgreSQL, a real Cuebot, OpenCue's Rust scheduler and agents, all on a private loopback."""

import functools
import itertools
import json
import os
import shlex
import socket
import subprocess
import uuid
from pathlib import Path
from xml.sax.saxutils import escape

import farm as stand_in
import grpc
from opencue_proto import job_pb2, job_pb2_grpc

CUEBOT = "127.0.0.1"
# No interface has this address, so an agent takes the scheduler for another host.
SCHEDULER = "192.0.2.9"
SCHEDULER_UID = 61009
# Both dial every host at one port, so each host has an address of its own.
HOSTS = "127.0.1"
DEADLINE_SECONDS = 120
SPEC = """<?xml version="1.0"?>
<!DOCTYPE spec PUBLIC "SPI Cue  Specification Language" "http://localhost:8080/spcue/dtd/cjsl-1.15.dtd">
<spec><facility>local</facility><show>testing</show><shot>{name}</shot><user>nobody</user>
<uid>65534</uid><job name="{name}"><maxretries>0</maxretries><os>Linux</os><layers>
<layer name="render" type="Render"><cmd>{command}</cmd><range>{frames}</range><chunk>1</chunk>
<cores>1.0</cores><memory>256m</memory><tags>{tag}</tags>
<services><service>shell</service></services></layer></layers></job></spec>"""


wait_for = functools.partial(stand_in.wait_for, seconds=DEADLINE_SECONDS, pause=0.3)


def sql(text):
    psql = ["psql", "-qAt", "-vON_ERROR_STOP=1", f"-h{CUEBOT}", "-Ucue", "postgres"]
    done = subprocess.run(psql, input=text, check=False, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def wait_to_listen(process, port):
    def is_listening():
        assert process.poll() is None, f"{process.args} has ended"
        with socket.socket() as probe:
            return probe.connect_ex((CUEBOT, port)) == 0

    wait_for(f"port {port}", is_listening)


def set_up_namespaces(directory):
    assert os.getppid() == 1, "start these tests with tests/opencue/live"
    for command in [
        "link set lo up",
        f"route add local {SCHEDULER} dev lo",
        f"route add local {HOSTS}.0/24 dev lo src {SCHEDULER} table 9",
        f"rule add priority 1 uidrange {SCHEDULER_UID}-{SCHEDULER_UID} lookup 9",
        "rule add priority 2 lookup local",
        "rule delete priority 0",
    ]:
        subprocess.run(["ip", *command.split()], check=True)
    # Cuebot books by a host's load, and this machine may be busy.
    (directory / "loadavg").write_text("0.00 0.00 0.00 1/1 1\n")
    subprocess.run(["mount", "--bind", directory / "loadavg", "/proc/loadavg"], check=True)


class LiveFarm:
    def __init__(self, binary, directory, cleanup):
        self.binary, self.directory, self.cleanup = binary, directory, cleanup
        self.host_numbers = itertools.count(1)
        set_up_namespaces(directory)
        self.start_database()
        self.start_cuebot()
        self.start_scheduler()

    def start(self, name, command, env=(), **more):
        """Its output is in the file `name`.log, and is shown at the end."""
        path = self.directory / f"{name}.log"
        env = {"PATH": os.environ["PATH"], **dict(env)}
        with path.open("w") as log:
            process = subprocess.Popen(
                command, env=env, cwd=self.directory, stdout=log, stderr=log, **more
            )
        self.cleanup.callback(lambda: print(f"{name}:\n{path.read_text()[-4000:]}"))
        self.cleanup.callback(process.wait)
        self.cleanup.callback(process.kill)
        return process

    def start_database(self):
        programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
        data = self.directory / "database"
        subprocess.run(["install", "-d", "-o", "postgres", data], check=True)
        initdb = [programs / "initdb", "--auth=trust", "--username=cue", "--no-sync", data]
        assert self.start("initdb", initdb, user="postgres").wait() == 0
        self.start(
            "postgres", [programs / "postgres", "-F", "-D", data, "-k", data], user="postgres"
        )
        wait_for("PostgreSQL", lambda: subprocess.call(["pg_isready", "-qh", CUEBOT]) == 0)

        schema = Path(os.environ["CUEBOT_SCHEMA"])
        steps = {int(it.name[1:].split("_")[0]): it for it in schema.glob("migrations/V*.sql")}
        for _, step in sorted(steps.items()):
            sql(step.read_text())
        # The seed repeats rows that the migrations have added.
        sql("\\set ON_ERROR_STOP 0\n" + (schema / "seed_data.sql").read_text())
        sql("update show set b_scheduler_managed = true")

    def start_cuebot(self):
        shots = self.directory / "shots"
        subprocess.run(["install", "-d", "-o", "nobody", shots], check=True)
        env = {"CUEBOT_DB_URL": f"jdbc:postgresql://{CUEBOT}/postgres", "CUE_FRAME_LOG_DIR": shots}
        command = [*shlex.split(os.environ["CUEBOT"]), "--mailing.enabled=false"]
        wait_to_listen(self.start("cuebot", command, env), 8443)
        channel = grpc.insecure_channel(f"{CUEBOT}:8443", [("grpc.enable_http_proxy", 0)])
        self.jobs = job_pb2_grpc.JobInterfaceStub(self.cleanup.enter_context(channel))

    def start_scheduler(self):
        config = self.directory / "scheduler.json"
        settings = {
            "logging": {"level": "info,sqlx=warn"},
            "database": {"db_host": CUEBOT, "db_name": "postgres", "db_user": "cue"},
            "rqd": {"dry_run_mode": False},
            "queue": {"cluster_empty_sleep": "1s", "cluster_reload_interval": "1s"},
        }
        config.write_text(json.dumps(settings))
        env = {"OPENCUE_SCHEDULER_CONFIG": config, "NO_COLOR": "1"}
        self.start("scheduler", [os.environ["CUE_SCHEDULER"]], env, user=SCHEDULER_UID)

    def log(self, name):
        return (self.directory / f"{name}.log").read_text()


class Job:
    def __init__(self, message):
        self.message = message

    def frames(self, column):
        where = f"where pk_job = '{self.message.id}' order by int_number"
        return sql(f"select {column} from frame {where}")

    def reach(self, *states):
        wait_for(f"the states {states}", lambda: self.frames("str_state") == list(states))

    def statuses(self):
        where = f"where pk_job = '{self.message.id}' and int_ts_stopped > 0"
        return sql(f"select int_exit_status from frame_history {where} order by int_ts_started")

    def bookings(self):
        return sql(f"select pk_proc from proc where pk_job = '{self.message.id}'")

    def log(self, number, suffix=""):
        name = f"{self.message.name}.{number:04}-render.rqlog{suffix}"
        return Path(self.message.log_dir, name).read_text()


class Host:
    def __init__(self, farm, *flags):
        self.farm, self.name = farm, f"{HOSTS}.{next(farm.host_numbers)}"
        self.tag = f"only{uuid.uuid4().hex[:8]}"
        self.config = farm.directory / f"{self.name}.toml"
        self.config.touch()
        self.settings = [
            f"--config={self.config}",
            f"--scheduler={CUEBOT}",
            f"--listen={self.name}:8444",
            f"--state-dir={farm.directory / self.name}",
            "--facility=local",
            f"--tags={self.tag}",
            "--cores=2",
            "--report-interval=1s",
            *flags,
        ]

    def start(self):
        self.agent = self.farm.start(self.name, [self.farm.binary, "serve", *self.settings])
        wait_for("the host", lambda: sql(f"select 1 from host where str_name = '{self.name}'"))
        return self

    def submit(self, command, frames="1"):
        """A job that only this host can run."""
        name = f"job{uuid.uuid4().hex[:8]}"
        spec = SPEC.format(name=name, command=escape(command), frames=frames, tag=self.tag)
        request = job_pb2.JobLaunchSpecAndWaitRequest(spec=spec)
        return Job(self.farm.jobs.LaunchSpecAndWait(request, timeout=DEADLINE_SECONDS).jobs.jobs[0])

    def cli(self, *words):
        command = [self.farm.binary, *words]
        env = {"FRAMEWARDEN_AGENT": f"{self.name}:8444"}
        return subprocess.run(command, env=env, check=False, text=True, capture_output=True)

//! Each program with the same frames in its care, and what a person or a scheduler sees of it.

use std::{
    fs,
    net::{SocketAddr, TcpStream},
    process::Child,
    thread,
    time::{Duration, Instant},
};

use framewarden_proto::{
    rqd::{RqdStaticLaunchFrameRequest, RunFrame},
    v1,
};
use nix::{sys::stat::Mode, unistd::mkfifo};
use serde_json::Value;

use super::thing::{Fault, START_TIME, Surroundings, Thing, is_exiting};
use crate::{hog, rig::*};

pub(super) const HOG: i64 = 1;
pub(super) const VICTIM: i64 = 2;
/// It runs to the end of the case. The frames after it are short, and come one after another.
pub(super) const SLEEPER: i64 = 3;

const OFFER_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Program {
    Serve,
    Run,
    /// With a `submit` and an agent.
    Stub,
}

pub(super) struct Running<'a> {
    site: &'a Site,
    program: Program,
    /// In the order that they are stopped in, each with the code that it must then exit with.
    processes: Vec<(Child, i32)>,
    agent: SocketAddr,
    stub: SocketAddr,
    /// It connected before the fault.
    client: Client,
    offered: i64,
    last_offer: Instant,
}

/// It needs no new process between the start of a fault and its end.
fn frame_text(site: &Site) -> String {
    let (site, hog) = (site.dir().display(), hog::command("growing", 400, 600.0));
    format!(
        "case $CUE_IFRAME in \
         {HOG}) mkdir {site}/once || exit 0; read _ < {site}/wake; exec {hog};; \
         {VICTIM}) exec sleep 601;; \
         {SLEEPER}) exec sleep 600;; \
         esac; \
         [ -e {site}/mended ] && note={site}/recovered; sleep 0.2; \
         echo said && echo > $TMPDIR/file && echo > out$CUE_IFRAME && echo $CUE_IFRAME >> ${{note:-/dev/null}}"
    )
}

impl<'a> Running<'a> {
    pub(super) fn start(site: &'a Site, program: Program, around: &mut Surroundings<'_>) -> Self {
        mkfifo(&site.path("wake"), Mode::S_IRWXU).unwrap();
        let [state, logs, temp, work] = [Thing::State, Thing::Logs, Thing::Temp, Thing::Work]
            .map(|thing| around.folder(thing).display().to_string());
        let (mut agent, stub) = (fresh_address(), fresh_address());
        let (agent_at, stub_at) = (agent.to_string(), stub.to_string());
        let (text, runtime) = (frame_text(site), around.runtime());
        let site_dir = site.dir().to_str().unwrap();

        // The agent's guard kills the hog. One that cannot see leaves that to the hog's own limit.
        let is_blind = around.is(Thing::Kernel, Fault::Vanishes);
        let budget = if is_blind { "1G" } else { "200M" };
        let mut job = vec!["--json", "--frames", "1-100000", "--keep-going", "--retries", "0"];
        job.extend(["--log-dir", &logs, "--directory", &work, "--output", "out#IFRAME#"]);
        job.extend(["--memory", "100M"].into_iter().filter(|_| is_blind));
        let scheduler = around.scheduler.address.to_string();
        let scheduler = if program == Program::Stub { &stub_at } else { &scheduler };
        let mut serve = vec!["serve", "--listen", &agent_at, "--scheduler", scheduler];
        let apart = site.path("agent-state").display().to_string();
        let agents_state = if program == Program::Stub { &apart } else { &state };
        serve.extend(["--state-dir", agents_state, "--temp-dir", &temp, "--scratch-dir", &work]);
        serve.extend(["--cores", "4", "--memory", budget]);
        serve.extend(["--pressure-headroom", "1M", "--run-as", "agent"]);
        serve.extend(["--report-interval", "200ms", "--failed-launch-delay", "0"]);
        serve.extend(["--failed-launch-hold", "1s", "--stuck-after", "2s"]);
        serve.extend(["--hard-limit", "enforce"].into_iter().filter(|_| is_blind));
        let mut run = vec!["run", "--host-cores", "4", "--host-memory", budget];
        if let Some(runtime) = runtime.as_ref().and_then(|path| path.to_str()) {
            serve.extend(["--container-runtime", runtime, "--container-mounts", site_dir]);
            run.extend(["--container-runtime", runtime, "--mount", site_dir]);
            run.extend(["--image", images::IMAGE]);
        }
        job.extend(["--", &text]);

        let start = |args: &[&str], code| (around.command(args).spawn().unwrap(), code);
        let processes = match program {
            Program::Serve => vec![start(&serve, 0)],
            Program::Run => {
                let run = around.command(&[run, job].concat()).env("TMPDIR", &state).spawn();
                agent = wait_for("the run's address", || {
                    let mut folders = fs::read_dir(&state).unwrap().flatten();
                    let note = folders.find_map(|it| fs::read(it.path().join("run.json")).ok());
                    let note: serde_json::Value = serde_json::from_slice(&note?).ok()?;
                    note["agent"].as_str()?.parse().ok()
                });
                vec![(run.unwrap(), 143)]
            }
            Program::Stub => {
                let [stub_process, agent] = [
                    start(&["stub", "--listen", &stub_at, "--state-dir", &state], 0),
                    start(&serve, 0),
                ];
                wait_for("the stub", || TcpStream::connect(stub).ok());
                let submit = start(&[&["submit", "--stub", &stub_at], &job[..]].concat(), 143);
                vec![submit, stub_process, agent]
            }
        };
        let client = Client::over(wait_for("the agent", || TcpStream::connect(agent).ok()));
        let (offered, last_offer) = (SLEEPER, Instant::now());
        let new = Self { site, program, processes, agent, stub, client, offered, last_offer };
        for number in (HOG..=SLEEPER).filter(|_| program == Program::Serve) {
            new.client.launch(&new.frame(number, around)).unwrap();
        }
        let is_asleep = |command| !site.running(command).is_empty();
        wait_until("the frames", || {
            site.path("once").exists() && is_asleep("sleep 600") && is_asleep("sleep 601")
        });
        new
    }

    pub(super) fn pids(&self) -> Vec<u32> {
        self.processes.iter().map(|(process, _)| process.id()).collect()
    }

    fn frame(&self, number: i64, around: &Surroundings<'_>) -> RunFrame {
        let is_blind = around.is(Thing::Kernel, Fault::Vanishes);
        let mut frame = self.site.frame(&frame_text(self.site), if is_blind { 50 } else { 1 });
        frame.environment.insert("CUE_IFRAME".into(), number.to_string());
        let log_dir = around.folder(Thing::Logs).display().to_string();
        RunFrame { frame_name: name(number), log_dir, start_time: START_TIME, ..frame }
    }

    /// As a scheduler does now and then, whatever the answer. A job has frames of its own to offer.
    pub(super) fn offer_a_frame(&mut self, around: &Surroundings<'_>) {
        if self.program != Program::Serve {
            return;
        }
        thread::sleep(OFFER_INTERVAL.saturating_sub(self.last_offer.elapsed()));
        (self.offered, self.last_offer) = (self.offered + 1, Instant::now());
        let run_frame = Some(self.frame(self.offered, around));
        let mut agent = self.client.rqd();
        let launch =
            async move { agent.launch_frame(RqdStaticLaunchFrameRequest { run_frame }).await };
        block_on(async { drop(tokio::spawn(launch)) });
    }

    fn frames(&self) -> Vec<v1::Frame> {
        let listed = block_on(self.client.api().list_frames(v1::ListFramesRequest::default()));
        listed.unwrap().into_inner().frames
    }

    /// The id of the frame's attempt, once that runs.
    pub(super) fn attempt(&self, number: i64) -> String {
        let is_it = |it: &v1::Frame| it.frame_name == name(number) && it.pid > 0;
        wait_for("the frame", || self.frames().into_iter().find(is_it)).attempt_id
    }

    pub(super) fn wake_the_hog(&self) {
        fs::write(self.site.path("wake"), "\n").unwrap();
    }

    pub(super) fn kill(&self, id: &str) {
        let request = v1::KillFrameRequest { id: id.into(), ..<_>::default() };
        block_on(self.client.api().kill_frame(request)).unwrap();
    }

    /// As the agent has it.
    pub(super) fn ending(&self, id: &str) -> (i32, i32) {
        let outcome = self.client.ending(id).outcome.unwrap();
        (outcome.exit_status, outcome.exit_signal)
    }

    /// Until the scheduler, or the reader of the JSON, has been told of the hog and the victim.
    pub(super) fn wait_for_reports(&self, around: &mut Surroundings<'_>) {
        for (number, cause) in [(HOG, "memory"), (VICTIM, "user_request")] {
            let (exit, told) =
                wait_for(&format!("the report of {cause}"), || self.report(number, around));
            match number {
                // A scheduler that may be an old Cuebot is told by the signal.
                HOG => assert!([(33, 9), (1, 33)].contains(&exit), "{exit:?}, {told}"),
                _ => assert_eq!((exit, &*told), ((1, 9), cause)),
            }
        }
    }

    fn report(&self, number: i64, around: &mut Surroundings<'_>) -> Option<((i32, i32), String)> {
        if self.program == Program::Serve {
            let heard = around.scheduler.heard();
            let mut reports = heard.completions.iter();
            let report =
                reports.find(|it| it.frame.as_ref().unwrap().frame_name == name(number))?;
            return Some((exit(report), attribute(report, "cause").into()));
        }
        let printed = around.printed();
        let mut lines = printed.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let line = lines.find(|line| line["frame"] == number)?;
        let exit = ["exit_status", "exit_signal"]
            .map(|key| line[key].as_i64().unwrap().try_into().unwrap());
        Some((exit.into(), line["cause"].as_str().unwrap_or_default().into()))
    }

    pub(super) fn assert_status_lists(&self, number: i64, around: &Surroundings<'_>) {
        self.client.own_host();
        assert!(
            self.frames().iter().any(|it| it.frame_name == name(number) && it.outcome.is_none())
        );
        // Without a descriptor there is no new connection.
        if around.is(Thing::Kernel, Fault::Fails) {
            return;
        }
        let ask = |args: &[&str]| {
            let answer = std::process::Command::new(framewarden()).args(args).output();
            Finished::from(answer.unwrap()).out
        };
        assert_has(&ask(&["ps", "--agent", &self.agent.to_string()]), &name(number));
        if self.program == Program::Stub {
            assert_has(
                &ask(&["jobs", "--json", "--stub", &self.stub.to_string()]),
                "\"has_ended\": false",
            );
        }
    }

    /// Whether a frame that began after the mending has passed, and the host is not held.
    pub(super) fn has_recovered(&self) -> bool {
        let has_passed = |number: &str| {
            let request = v1::GetFrameRequest { id: name(number.parse().unwrap()) };
            let found = block_on(self.client.api().get_frame(request)).ok();
            let outcome = found.and_then(|found| found.into_inner().frame?.outcome);
            outcome.is_some_and(|outcome| outcome.exit_status == 0 && outcome.settled)
        };
        self.site.read("recovered").lines().any(has_passed)
            && self.client.own_host().holds.is_empty()
    }

    /// One SIGTERM for each process. An agent leaves its frames running, and a job does not.
    pub(super) fn terminate(&self) {
        for pid in self.pids() {
            Process::signal_pid(pid, Signal::SIGTERM);
            wait_until("the process to exit", || is_exiting(pid));
            let left = usize::from(self.program == Program::Serve);
            assert_eq!(self.site.running("sleep 600").len(), left);
        }
    }

    pub(super) fn assert_exit_codes(&mut self) {
        for (process, code) in &mut self.processes {
            assert_eq!(wait_for("its status", || process.try_wait().unwrap()).code(), Some(*code));
        }
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        for (process, _) in &mut self.processes {
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}

fn name(number: i64) -> String {
    format!("{number:04}-render")
}

//! A stub and several agents on loopback.

use std::{
    fs::File,
    net::SocketAddr,
    process::{Child, Command, Stdio},
};

use super::{ALICE, Agent, Finished, Process, Setup, Signal, Site, fresh_address, wait_until};

pub(crate) struct Farm {
    pub(crate) agents: Vec<Agent>,
    pub(crate) address: SocketAddr,
    stub: Option<Child>,
    pub(crate) site: Site,
}

impl Farm {
    /// One agent for each list of flags.
    pub(crate) fn start(setup: Setup, agents: &[&[&str]]) -> Self {
        let mut farm = Self::without_agents(setup);
        farm.start_stub(&["--agents", &agents.len().to_string()]);
        for flags in agents {
            farm.add_agent(farm.address, flags);
        }
        farm
    }

    pub(crate) fn without_agents(setup: Setup) -> Self {
        Self { agents: Vec::new(), address: fresh_address(), stub: None, site: Site::new(setup) }
    }

    pub(crate) fn add_agent(&mut self, scheduler: SocketAddr, flags: &[&str]) -> &Agent {
        let mut agent =
            Agent::new(&self.site, &format!("agent-{}", self.agents.len()), scheduler, flags);
        agent.start(&self.site);
        self.agents.push_mut(agent)
    }

    pub(crate) fn start_stub(&mut self, flags: &[&str]) {
        let own = ["stub", "--listen", &self.address.to_string()];
        // With a job of its own it stores nothing.
        let state: &[_] = if flags.contains(&"--") { &[] } else { &["--state-dir", "stub"] };
        let mut command = self.site.command(&[&own, state, flags].concat());
        self.stub = Some(
            command.stderr(File::create(self.site.path("stub.log")).unwrap()).spawn().unwrap(),
        );
        self.wait_for_stub_to_say("is waiting for");
    }

    pub(crate) fn signal_stub(&self, signal: Signal) {
        Process::signal_pid(self.stub.as_ref().unwrap().id(), signal);
    }

    #[cfg(unix)]
    pub(crate) fn stop_stub(&mut self, signal: Signal) {
        self.signal_stub(signal);
        self.stub.take().unwrap().wait().unwrap();
    }

    pub(crate) fn crash_stub(&mut self) {
        let mut stub = self.stub.take().unwrap();
        stub.kill().unwrap();
        stub.wait().unwrap();
    }

    #[track_caller]
    pub(crate) fn wait_for_stub_to_say(&self, words: &str) {
        wait_until(words, || self.site.read("stub.log").contains(words));
    }

    /// `framewarden ARGS`, for a command that calls the stub.
    pub(crate) fn command(&self, args: &[&str]) -> Command {
        let mut command = self.site.command(args);
        command.env("FRAMEWARDEN_STUB", self.address.to_string());
        command
    }

    pub(crate) fn ask(&self, args: &[&str]) -> Finished {
        self.command(args).output().unwrap().into()
    }

    /// `framewarden submit ARGS`, with its output piped.
    pub(crate) fn submission(&self, args: &[&str]) -> Command {
        let mut command = self.command(&[&["submit", "--user", ALICE.name], args].concat());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub(crate) fn submit(&self, args: &[&str]) -> Finished {
        self.submission(args).output().unwrap().into()
    }

    pub(crate) fn sleepers(&self) -> usize {
        self.site.running("sleep 600").len()
    }
}

impl Drop for Farm {
    fn drop(&mut self) {
        if self.stub.is_some() {
            self.crash_stub();
        }
        if std::thread::panicking() {
            eprintln!("--- stub.log\n{}", self.site.read("stub.log"));
        }
    }
}

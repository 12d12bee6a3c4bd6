//! One agent, a recording scheduler, and the means to watch both from outside.

mod calls;
mod farm;
#[cfg_attr(unix, path = "linux/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod os;
mod scheduler;
mod typed;
mod wire;

use std::{
    fs::{self, File},
    net::{Ipv4Addr, SocketAddr, TcpStream},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Output, Stdio},
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

pub(crate) use calls::{Client, MIB, attribute, block_on, exit, key};
pub(crate) use farm::Farm;
pub(crate) use os::*;
pub(crate) use scheduler::{Bookings, Scheduler, SearchFault};
use tempfile::TempDir;
pub(crate) use typed::Watch;
pub(crate) use wire::{Fault, Wire};

/// Tells a hang from slowness: a test that passes never waits it out.
static WAIT_TIMEOUT: LazyLock<Duration> =
    LazyLock::new(|| Duration::from_secs(number_from_env("FRAMEWARDEN_TEST_WAIT_SECONDS", 60)));
const DEFAULT_CAP_MIB: u64 = 2048;

pub(crate) fn number_from_env<T: std::str::FromStr>(name: &str, default: T) -> T {
    std::env::var(name).map_or(default, |text| {
        text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}"))
    })
}

#[track_caller]
pub(crate) fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let (deadline, mut pause) = (Instant::now() + *WAIT_TIMEOUT, Duration::from_millis(2));
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(50));
    }
}

#[track_caller]
pub(crate) fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

#[track_caller]
pub(crate) fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

/// A loopback address that no other test uses, so that a port can be closed and opened again.
pub(crate) fn fresh_address() -> SocketAddr {
    static NEXT: AtomicU32 = AtomicU32::new(2);
    let number = NEXT.fetch_add(1, Ordering::Relaxed);
    let ip = Ipv4Addr::from_bits(127 << 24 | (std::process::id() % 1000 + 1) << 14 | number);
    (ip, 18444).into()
}

/// Where a test's processes run: a folder, and a capped cgroup if the host allows one.
pub(crate) struct Site {
    pub(crate) setup: Setup,
    pub(crate) sandbox: Option<Sandbox>,
    cap_mib: u64,
    folder: TempDir,
}

impl Site {
    pub(crate) fn new(setup: Setup) -> Self {
        Self::capped(setup, DEFAULT_CAP_MIB)
    }

    pub(crate) fn capped(setup: Setup, cap_mib: u64) -> Self {
        Self { setup, sandbox: setup.sandbox(cap_mib), cap_mib, folder: os::folder() }
    }

    pub(crate) fn dir(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    /// Empty if there is no such file yet.
    pub(crate) fn read(&self, name: &str) -> String {
        os::text(&fs::read(self.path(name)).unwrap_or_default())
    }

    pub(crate) fn touch(&self, name: &str) {
        File::create(self.path(name)).unwrap();
    }

    /// `framewarden ARGS`, in the sandbox and under the setup's account.
    pub(crate) fn command(&self, args: &[&str]) -> Command {
        self.wrapped(&[], args)
    }

    pub(crate) fn wrapped(&self, wrapper: &[&str], args: &[&str]) -> Command {
        let words = [wrapper, &[framewarden().to_str().unwrap()], args].concat();
        self.program(Path::new(words[0]), &words[1..])
    }

    /// As [`Self::command`], for another program than the one under test.
    pub(crate) fn program(&self, program: &Path, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(args).current_dir(self.dir()).stdin(Stdio::null());
        command.env("TMPDIR", self.dir()).env("FRAMEWARDEN_CONTAINMENT", self.setup.backend.flag());
        command.env("AGENT_SECRET", "hunter2");
        self.setup.confine(&mut command, self);
        command
    }

    /// Shell text in the sandbox that is no frame.
    pub(crate) fn outsider(&self, text: &str) -> Child {
        self.wrapped(&["sh", "-c", text], &[]).stdout(Stdio::null()).spawn().unwrap()
    }

    /// Runs `framewarden ARGS` to its end.
    pub(crate) fn output(&self, args: &[&str]) -> Finished {
        self.command(args).output().unwrap().into()
    }

    /// Every live process started from here: agents, keepers and frames.
    pub(crate) fn processes(&self) -> Vec<Process> {
        Process::all().filter(|process| process.belongs_to(self.dir())).collect()
    }

    pub(crate) fn running(&self, command_line: &str) -> Vec<Process> {
        self.processes().into_iter().filter(|process| process.command == command_line).collect()
    }

    pub(crate) fn keepers(&self) -> Vec<Process> {
        self.processes()
            .into_iter()
            .filter(|p| p.command.starts_with("framewarden-keeper"))
            .collect()
    }

    /// A keeper removes them just after its outcome has gone out.
    #[track_caller]
    pub(crate) fn wait_for_no_cgroups(&self) {
        wait_until("no frame's cgroup to be left", || self.frame_cgroups().is_empty());
    }

    pub(crate) fn frame_cgroups(&self) -> Vec<PathBuf> {
        self.sandbox.iter().flat_map(Sandbox::frame_cgroups).collect()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("--- processes\n{}", describe_processes(self.dir()));
            for log in fs::read_dir(self.path("logs")).into_iter().flatten().flatten().take(4) {
                let text = os::text(&fs::read(log.path()).unwrap_or_default());
                let end = &text[text.floor_char_boundary(text.len().saturating_sub(1000))..];
                eprintln!("--- {}\n{end}", log.path().display());
            }
        }
        self.sandbox = None;
        for process in self.processes() {
            process.signal(Signal::SIGKILL);
        }
    }
}

#[derive(Debug)]
pub(crate) struct Finished {
    pub(crate) code: Option<i32>,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl Finished {
    #[track_caller]
    pub(crate) fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("no JSON: {self:?}"))
    }
}

impl From<Output> for Finished {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
    }
}

/// A `framewarden serve` that can be stopped and started again with the same flags.
pub(crate) struct Agent {
    pub(crate) address: SocketAddr,
    pub(crate) state: PathBuf,
    pub(crate) flags: Vec<String>,
    log: PathBuf,
    process: Option<Child>,
}

impl Agent {
    /// Not yet started. `flags` may override `--cores` and the like.
    pub(crate) fn new(site: &Site, name: &str, scheduler: SocketAddr, flags: &[&str]) -> Self {
        let address = fresh_address();
        let state = site.path(name);
        let run_as = if site.setup.who == Who::Root { "job" } else { "agent" };
        let defaults = [
            ("--listen", address.to_string()),
            ("--scheduler", scheduler.to_string()),
            ("--state-dir", state.display().to_string()),
            ("--scratch-dir", site.dir().display().to_string()),
            ("--cores", "64".into()),
            ("--report-interval", "200ms".into()),
            ("--failed-launch-delay", "0".into()),
            ("--run-as", run_as.into()),
        ];
        // The guard watches the machine too, and a developer's full one must not refuse launches.
        let headroom =
            (site.cap_mib == DEFAULT_CAP_MIB).then(|| ("--pressure-headroom", "1M".into()));
        let defaults =
            defaults.into_iter().chain(headroom).filter(|(flag, _)| !flags.contains(flag));
        let defaults = defaults.flat_map(|(flag, value)| [flag.into(), value]);
        let words = ["serve"].iter().chain(flags).zip(["", ""].iter().chain(flags));
        let words = words.map(|(word, flag)| {
            if ["--prolog", "--housekeeping"].contains(flag) {
                shell(word)
            } else {
                word.to_string()
            }
        });
        let flags = words.chain(defaults).collect();
        Self { address, state, flags, log: site.path(&format!("{name}.log")), process: None }
    }

    pub(crate) fn args(&self) -> Vec<&str> {
        self.flags.iter().map(String::as_str).collect()
    }

    pub(crate) fn start(&mut self, site: &Site) {
        self.start_as(site.command(&self.args()));
    }

    pub(crate) fn start_as(&mut self, mut command: Command) {
        let starts = self.starts();
        let log = File::options().append(true).create(true).open(&self.log).unwrap();
        let mut process = command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        wait_until("the agent to listen", || {
            assert_eq!(process.try_wait().unwrap(), None, "the agent exited");
            self.starts() > starts
        });
        self.process = Some(process);
    }

    pub(crate) fn stop(&mut self, signal: Signal) {
        Process::signal_pid(self.pid(), signal);
        let status = self.wait_for_exit();
        assert!(
            signal == Signal::SIGKILL || cfg!(windows) || status.success(),
            "the agent ended with {status}"
        );
    }

    pub(crate) fn wait_for_exit(&mut self) -> ExitStatus {
        let status = wait_for("the agent to exit", || self.process.as_mut()?.try_wait().unwrap());
        self.process = None;
        status
    }

    /// How often it has started to answer calls.
    pub(crate) fn starts(&self) -> usize {
        self.log().matches("is listening on").count()
    }

    #[track_caller]
    pub(crate) fn wait_to_say(&self, words: &str) {
        wait_until(words, || self.log().contains(words));
    }

    pub(crate) fn pid(&self) -> u32 {
        self.process.as_ref().unwrap().id()
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    pub(crate) fn client(&self) -> Client {
        Client::over(TcpStream::connect(self.address).unwrap())
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if self.process.is_some() {
            self.stop(Signal::SIGKILL);
        }
        if thread::panicking() {
            eprintln!("--- {}\n{}", self.log.display(), self.log());
        } else {
            assert!(!self.log().contains("panicked"), "{}", self.log());
        }
    }
}

pub(crate) struct Rig {
    pub(crate) agent: Agent,
    pub(crate) client: Client,
    pub(crate) scheduler: Scheduler,
    pub(crate) site: Site,
}

impl Rig {
    pub(crate) fn start(setup: Setup, flags: &[&str]) -> Self {
        Self::at(Site::new(setup), flags)
    }

    pub(crate) fn at(site: Site, flags: &[&str]) -> Self {
        Self::started_by(site, flags, |site, args| site.command(args))
    }

    pub(crate) fn started_by(
        site: Site,
        flags: &[&str],
        command: impl Fn(&Site, &[&str]) -> Command,
    ) -> Self {
        let scheduler = Scheduler::start(fresh_address());
        let mut agent = Agent::new(&site, "state", scheduler.address, flags);
        agent.start_as(command(&site, &agent.args()));
        Self { client: agent.client(), agent, scheduler, site }
    }

    pub(crate) fn crash(&mut self) {
        self.agent.stop(Signal::SIGKILL);
    }

    pub(crate) fn restart(&mut self) {
        self.agent.start(&self.site);
        self.client = self.agent.client();
    }

    pub(crate) fn crash_and_restart(&mut self) {
        self.crash();
        self.restart();
    }

    /// `framewarden ARGS --agent THIS`.
    pub(crate) fn cli(&self, args: &[&str]) -> Finished {
        self.site.output(&[args, &["--agent", &self.agent.address.to_string()]].concat())
    }
}

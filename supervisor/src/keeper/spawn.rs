//! Starting the command, contained and unprivileged before its first instruction.

use std::{
    ffi::{CString, OsString},
    fs::File,
    io::{self, Write},
    os::{
        fd::AsRawFd,
        unix::{ffi::OsStrExt, process::CommandExt},
    },
    path::Path,
    process::{Command, Stdio},
};

use nix::{
    fcntl::{self, OFlag},
    libc,
    sched::{self, CpuSet},
    sys::{
        memfd::{MFdFlags, memfd_create},
        prctl,
        signal::{SigSet, Signal},
        stat::{self, Mode},
    },
    unistd,
};

use super::{exports::Exports, log::Opened};
use crate::{
    LaunchFailure, LaunchFault, Prolog, Spec, account::Credentials, containment::MARKER,
    kernel_file::KernelFile,
};

/// What the child does between `fork` and `exec`. Only an error number gets back from there, so
/// the step that failed rides in its upper bits.
#[derive(Clone, Copy)]
enum Step {
    Exec,
    Contain,
    BecomeUser,
    EnterDirectory,
}

impl Step {
    fn tag<E: Into<io::Error>>(self) -> impl Fn(E) -> io::Error {
        move |error| {
            let number = error.into().raw_os_error().unwrap_or(libc::EIO);
            io::Error::from_raw_os_error((self as i32) << 16 | number)
        }
    }
}

/// Makes the [`Launch`]es of one attempt: its prolog, if it has one, and its command.
pub(super) struct Launcher<'a> {
    pub(super) spec: &'a Spec,
    pub(super) marker: &'a str,
    pub(super) log: Opened,
    pub(super) entrances: Vec<File>,
}

/// A process that is ready to start.
pub(super) struct Launch {
    command: Command,
    /// What each [`Step`] tries to do.
    steps: [String; 4],
    /// Stays open until the child has inherited it.
    _script: Option<File>,
}

impl Launcher<'_> {
    pub(super) fn prolog(&self, prolog: &Prolog, exports: &Exports) -> io::Result<Launch> {
        self.launch(&prolog.program, &prolog.args, None, [exports.variable()].into())
    }

    /// Gives up the keeper's own hold on the log's pipe.
    pub(super) fn command(self, exported: Vec<(OsString, OsString)>) -> io::Result<Launch> {
        let script = self.spec.script.as_deref().map(script_file).transpose()?;
        self.launch(&self.spec.program, &self.spec.args, script, exported)
    }

    fn launch(
        &self,
        program: &Path,
        args: &[String],
        script: Option<File>,
        extra_env: Vec<(OsString, OsString)>,
    ) -> io::Result<Launch> {
        let (Self { spec, log, .. }, account) = (self, &self.log.account);
        let mut command = Command::new(program);
        command.args(args).args(script.iter().map(inherited_path)).env_clear();
        command.env("HOME", &account.home).env("SHELL", &account.shell);
        command.env("USER", &account.name).env("LOGNAME", &account.name);
        command.envs(&spec.env).envs(extra_env).env(MARKER, self.marker);
        command
            .stdin(Stdio::null())
            .stdout(log.output.try_clone()?)
            .stderr(log.output.try_clone()?);

        let child = Child {
            entrances: self.entrances.iter().map(File::try_clone).collect::<Result<_, _>>()?,
            oom_score_adj: usual_oom_score_adj().to_string(),
            umask: log.inherited_umask,
            credentials: account.credentials(),
            directory: CString::new(spec.directory.as_os_str().as_bytes())?,
            cpus: (!spec.cpus.is_empty()).then(|| cpu_set(&spec.cpus)).transpose()?,
            low_priority: spec.low_priority,
            tethered: spec.tethered,
        };
        // SAFETY: `set_up` only makes system calls, on data prepared here. It neither allocates
        // nor takes a lock that another thread may have held at the fork.
        unsafe { command.pre_exec(move || child.set_up()) };

        let steps = [
            format!("run {} as {}", program.display(), account.name),
            "contain the command".into(),
            format!("become user {}", account.name),
            format!("enter the working directory {} as {}", spec.directory.display(), account.name),
        ];
        Ok(Launch { command, steps, _script: script })
    }
}

impl Launch {
    /// Returns the pid once the command is running. The caller reaps it.
    pub(super) fn spawn(mut self) -> Result<u32, LaunchFailure> {
        self.command.spawn().map(|child| child.id()).map_err(|error| {
            let (step, cause) = match error.raw_os_error() {
                Some(tagged) => (tagged >> 16, io::Error::from_raw_os_error(tagged & 0xffff)),
                None => (Step::Exec as i32, error),
            };
            let step = usize::try_from(step).ok().and_then(|step| self.steps.get(step));
            let step = step.map_or("start the command", String::as_str);
            LaunchFailure::new(LaunchFault::SpawnFailed, format!("cannot {step}: {cause}"))
        })
    }
}

/// The supervisor's own, but never a protection: a limit would then find nothing to kill.
pub(super) fn usual_oom_score_adj() -> i32 {
    let inherited = KernelFile::read("/proc/self/oom_score_adj").and_then(|file| file.value());
    inherited.unwrap_or(0).max(0)
}

/// How a child opens a file that it has inherited.
pub(super) fn inherited_path(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// A file in memory: nothing to clean up, and nothing for another user to read or replace.
fn script_file(text: &str) -> io::Result<File> {
    let mut file = File::from(memfd_create("script", MFdFlags::empty())?);
    file.write_all(text.as_bytes())?;
    Ok(file)
}

fn cpu_set(cpus: &[u32]) -> nix::Result<CpuSet> {
    let mut set = CpuSet::new();
    cpus.iter().try_for_each(|cpu| set.set(*cpu as usize)).map(|()| set)
}

struct Child {
    entrances: Vec<File>,
    oom_score_adj: String,
    umask: Mode,
    credentials: Option<Credentials>,
    directory: CString,
    cpus: Option<CpuSet>,
    low_priority: bool,
    tethered: bool,
}

impl Child {
    fn set_up(&self) -> io::Result<()> {
        self.contain().map_err(Step::Contain.tag())?;
        reset_signals()?;
        stat::umask(self.umask);
        // Neither is worth a frame: its CPUs may have gone offline, or the agent be nicer already.
        if let Some(cpus) = &self.cpus {
            let _ = sched::sched_setaffinity(unistd::Pid::from_raw(0), cpus);
        }
        if self.low_priority {
            let _ = rustix::process::setpriority_process(None, 10);
        }
        if let Some(credentials) = &self.credentials {
            credentials.assume().map_err(Step::BecomeUser.tag())?;
        }
        // After the change of user, which would clear it.
        prctl::set_pdeathsig(self.tethered.then_some(Signal::SIGKILL))?;
        unistd::chdir(self.directory.as_c_str()).map_err(Step::EnterDirectory.tag())
    }

    fn contain(&self) -> nix::Result<()> {
        unistd::setsid()?;
        for entrance in &self.entrances {
            unistd::write(entrance, b"0")?;
        }
        let flags = OFlag::O_WRONLY | OFlag::O_CLOEXEC;
        let score = fcntl::open(c"/proc/self/oom_score_adj", flags, Mode::empty())?;
        unistd::write(score, self.oom_score_adj.as_bytes()).map(drop)
    }
}

/// Blocked and ignored signals survive `exec`, as from an agent started with `nohup` or `&`.
fn reset_signals() -> io::Result<()> {
    // The kernel's `sigaction` with every field zero: the default action, on any architecture.
    let default = [0_u64; 8];
    for signal in 1..=64_i64 {
        // Not through libc, which refuses the signals that its own `posix_spawn` leaves ignored.
        // SAFETY: the kernel reads less than `default` holds, and writes nothing.
        unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, &default, 0_usize, 8_usize) };
    }
    Ok(SigSet::empty().thread_set_mask()?)
}

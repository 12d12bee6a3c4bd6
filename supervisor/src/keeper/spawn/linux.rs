//! What happens between `fork` and `exec`, and reaping.

use std::{
    ffi::{CString, OsStr},
    fs::File,
    io::{self, Seek, Write},
    os::{
        fd::AsRawFd,
        unix::{ffi::OsStrExt, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::Command,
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

use rustix::{
    io::Errno,
    process::{self as sys, WaitOptions},
};

use super::Launcher;
use crate::{
    Account, Exit, LaunchFailure, LaunchFault, account::Credentials, keeper::inbox::Mailbox,
    kernel_file::KernelFile, link,
};

/// The variables that come from the account.
pub(super) fn account_variables(account: &Account) -> [(&'static str, &OsStr); 4] {
    let name = account.name.as_ref();
    [
        ("HOME", account.home.as_ref()),
        ("SHELL", account.shell.as_ref()),
        ("USER", name),
        ("LOGNAME", name),
    ]
}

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

/// A process that is ready to start.
pub(in crate::keeper) struct Launch {
    command: Command,
    /// What each [`Step`] tries to do.
    steps: [String; 4],
    /// Stays open until the child has inherited it.
    _script: Option<Scratch>,
}

/// A process that the keeper started, and has to reap.
pub(in crate::keeper) struct Child(u32);

impl Launch {
    pub(super) fn prepare(
        launcher: &Launcher<'_>,
        mut command: Command,
        args: &[String],
        script: Option<Scratch>,
    ) -> io::Result<Self> {
        let (spec, account) = (launcher.spec, &launcher.log.account);
        command.args(args).args(script.iter().map(Scratch::path));
        let child = Newborn {
            entrances: launcher.container.entrances().map_err(io::Error::other)?,
            oom_score_adj: usual_oom_score_adj().to_string(),
            umask: Mode::from_bits_truncate(launcher.log.inherited_umask),
            credentials: account.credentials(),
            directory: CString::new(spec.directory.as_os_str().as_bytes())?,
            cpus: cpu_set(&spec.cpus).ok().filter(|_| !spec.cpus.is_empty()),
            low_priority: spec.low_priority,
            tethered: spec.tethered,
        };
        // SAFETY: `set_up` only makes system calls, on data prepared here. It neither allocates
        // nor takes a lock that another thread may have held at the fork. `exec` comes next.
        unsafe {
            command.pre_exec(move || {
                link::close_after_fork();
                child.set_up()
            })
        };

        let steps = [
            format!("run {} as {}", command.get_program().display(), account.name),
            "contain the command".into(),
            format!("become user {}", account.name),
            format!("enter the working directory {} as {}", spec.directory.display(), account.name),
        ];
        Ok(Self { command, steps, _script: script })
    }

    /// Returns once the command is running. SIGCHLD tells of its end.
    pub(in crate::keeper) fn spawn(mut self, _mailbox: &Mailbox) -> Result<Child, LaunchFailure> {
        self.command.spawn().map(|child| Child(child.id())).map_err(|error| {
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

impl Child {
    pub(in crate::keeper) fn pid(&self) -> u32 {
        self.0
    }
}

/// Gives the exit of `leader`, if it has ended, and whether the keeper has any child left.
pub(in crate::keeper) fn reap(leader: Option<&mut Child>) -> (Option<Exit>, bool) {
    let (leader, mut exit) = (leader.map(|leader| leader.0.cast_signed()), None);
    loop {
        match sys::wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) if Some(pid.as_raw_pid()) == leader => {
                let signal = status.terminating_signal().map(Exit::Signal);
                exit = signal.or(status.exit_status().map(Exit::Code));
            }
            Ok(Some(_)) | Err(Errno::INTR) => {}
            Ok(None) => return (exit, true),
            Err(_) => return (exit, false),
        }
    }
}

/// The supervisor's own, but never a protection: a limit would then find nothing to kill.
pub(in crate::keeper) fn usual_oom_score_adj() -> i32 {
    let inherited = KernelFile::read("/proc/self/oom_score_adj").and_then(|file| file.value());
    inherited.unwrap_or(0).max(0)
}

/// A file in memory that children inherit: nothing to clean up, and nothing for another user to
/// read or replace.
pub(in crate::keeper) struct Scratch(File);

impl Scratch {
    pub(in crate::keeper) fn new(_dir: &Path, name: &str, text: &str) -> io::Result<Self> {
        let mut file = File::from(memfd_create(name, MFdFlags::empty())?);
        file.write_all(text.as_bytes()).map(|()| Self(file))
    }

    pub(in crate::keeper) fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    pub(in crate::keeper) fn into_file(mut self) -> io::Result<File> {
        self.0.rewind().map(|()| self.0)
    }
}

fn cpu_set(cpus: &[u32]) -> nix::Result<CpuSet> {
    let mut set = CpuSet::new();
    cpus.iter().try_for_each(|cpu| set.set(*cpu as usize)).map(|()| set)
}

struct Newborn {
    entrances: Vec<File>,
    oom_score_adj: String,
    umask: Mode,
    credentials: Option<Credentials>,
    directory: CString,
    cpus: Option<CpuSet>,
    low_priority: bool,
    tethered: bool,
}

impl Newborn {
    fn set_up(&self) -> io::Result<()> {
        self.contain().map_err(Step::Contain.tag())?;
        reset_signals()?;
        stat::umask(self.umask);
        // Neither is worth a frame: its CPUs may have gone offline, or the agent be nicer already.
        if let Some(cpus) = &self.cpus {
            let _ = sched::sched_setaffinity(unistd::Pid::from_raw(0), cpus);
        }
        if self.low_priority {
            let _ = sys::setpriority_process(None, 10);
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

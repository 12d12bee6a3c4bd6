//! What happens between `fork` and `exec`, and reaping.

use std::{
    ffi::{CString, OsStr},
    fs::File,
    io::{self, PipeWriter, Seek, Write},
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
        signal::{self, SigSet, Signal},
        stat::{self, Mode},
    },
    unistd,
};
use rustix::{io::Errno, process as sys, process::WaitOptions};

use super::{Context, Reaped, rlimits::Rlimits};
use crate::{
    Account, Exit, LaunchFailure, LaunchFault, account::Credentials, image,
    kernel_file::KernelFile, link,
};

pub(super) use super::namespaces::Namespaces;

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
    EnterImage,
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
pub(in crate::keeper) struct Spawn {
    command: Command,
    /// What each [`Step`] tries to do.
    steps: [String; 5],
    /// Stays open until the child has inherited it.
    _script: Option<PassedFile>,
}

/// A process that the keeper started, and has to reap.
pub(in crate::keeper) struct Child(u32);

impl Spawn {
    pub(super) fn prepare(
        context: &Context<'_>,
        mut command: Command,
        args: &[String],
        script: Option<PassedFile>,
    ) -> io::Result<Self> {
        let Context { spec, account, .. } = context;
        command.args(args).args(script.iter().map(PassedFile::path));
        let child = PreExec {
            procs_files: context.enclosure.procs_files().map_err(io::Error::other)?,
            oom_score_adj: context.oom_score_adj.max(usual_oom_score_adj()).to_string(),
            rlimits: Rlimits::new(&spec.limits, context.enclosure.limits_tasks()),
            umask: Mode::from_bits_truncate(spec.umask.unwrap_or(context.umask)),
            credentials: account.credentials(),
            image: context.image.clone(),
            directory: CString::new(spec.directory.as_os_str().as_bytes())?,
            cpus: cpu_set(&spec.limits.cpus).ok().filter(|_| !spec.limits.cpus.is_empty()),
            low_priority: spec.limits.low_priority,
            kill_on_parent_exit: spec.kill_on_parent_exit,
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
            "enter the image, which takes root or a rootless Podman".into(),
            format!("become user {}", account.name),
            format!("enter the working directory {} as {}", spec.directory.display(), account.name),
        ];
        Ok(Self { command, steps, _script: script })
    }

    /// Returns once the command is running. SIGCHLD tells of its end.
    pub(in crate::keeper) fn spawn(
        mut self,
        _on_exit: impl FnOnce(),
    ) -> Result<Child, LaunchFailure> {
        self.command.spawn().map(|child| Child(child.id())).map_err(|error| {
            let (step, cause) = match error.raw_os_error() {
                Some(tagged) => (tagged >> 16, io::Error::from_raw_os_error(tagged & 0xffff)),
                None => (Step::Exec as i32, error),
            };
            let is_shortage = matches!(
                cause.raw_os_error(),
                Some(libc::EAGAIN | libc::ENOMEM | libc::EMFILE | libc::ENFILE)
            );
            let is_hosts_fault =
                is_shortage || [Step::Contain as i32, Step::EnterImage as i32].contains(&step);
            let is_missing = step == Step::Exec as i32 && cause.kind() == io::ErrorKind::NotFound;
            let advice =
                if is_missing { "; the program or its interpreter was not found" } else { "" };
            let step = usize::try_from(step).ok().and_then(|step| self.steps.get(step));
            let step = step.map_or("start the command", String::as_str);
            let detail = format!("cannot {step}: {cause}{advice}");
            LaunchFailure { is_hosts_fault, ..LaunchFailure::new(LaunchFault::SpawnFailed, detail) }
        })
    }
}

impl Child {
    pub(in crate::keeper) fn pid(&self) -> u32 {
        self.0
    }

    /// Kills its process group, which takes no descriptor. Its id is ours until it is reaped.
    pub(in crate::keeper) fn kill_group(&self) {
        let _ = signal::killpg(unistd::Pid::from_raw(self.0.cast_signed()), Signal::SIGKILL);
    }
}

/// Reaps every child that has ended.
pub(in crate::keeper) fn reap(leader: Option<&mut Child>) -> Reaped {
    let leader = leader.map(|leader| leader.0.cast_signed());
    let mut leader_exit = None;
    loop {
        match sys::wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) if Some(pid.as_raw_pid()) == leader => {
                let signal = status.terminating_signal().map(Exit::Signal);
                leader_exit = signal.or(status.exit_status().map(Exit::Code));
            }
            Ok(Some(_)) | Err(Errno::INTR) => {}
            Ok(None) => return Reaped { leader_exit, has_children: true },
            Err(_) => return Reaped { leader_exit, has_children: false },
        }
    }
}

/// Gives the keeper the log's umask, and returns the one that commands are to get.
///
/// All threads share a umask, so call this while there is only one. Whatever else the keeper
/// creates has a mode of its own.
pub(in crate::keeper) fn replace_umask(mask: u32) -> u32 {
    stat::umask(Mode::from_bits_truncate(mask)).bits()
}

/// A command's `oom_score_adj`: the supervisor's own, but never below 0, since a memory limit would
/// then find nothing to kill.
pub(in crate::keeper) fn usual_oom_score_adj() -> i32 {
    let inherited = KernelFile::read("/proc/self/oom_score_adj").and_then(|file| file.value());
    inherited.unwrap_or(0).max(0)
}

/// A file in memory that children inherit: nothing to clean up, and nothing for another user to
/// read or replace.
pub(in crate::keeper) struct PassedFile(File);

impl PassedFile {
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

/// What tells the log's pipe from others among a process's descriptors.
pub(in crate::keeper) fn pipe_inode(pipe: &PipeWriter) -> u64 {
    stat::fstat(pipe).map_or(0, |pipe| pipe.st_ino)
}

fn cpu_set(cpus: &[u32]) -> nix::Result<CpuSet> {
    let mut set = CpuSet::new();
    cpus.iter().try_for_each(|cpu| set.set(*cpu as usize)).map(|()| set)
}

/// What the child needs between `fork` and `exec`, made ready before, since it may not allocate.
struct PreExec {
    procs_files: Vec<File>,
    oom_score_adj: String,
    rlimits: Rlimits,
    umask: Mode,
    credentials: Option<Credentials>,
    image: Option<image::Started>,
    directory: CString,
    cpus: Option<CpuSet>,
    low_priority: bool,
    kill_on_parent_exit: bool,
}

impl PreExec {
    fn set_up(&self) -> io::Result<()> {
        self.contain().map_err(Step::Contain.tag())?;
        reset_signals()?;
        stat::umask(self.umask);
        // Neither is worth failing for: the CPUs may have gone offline, or we be nicer already.
        if let Some(cpus) = &self.cpus {
            let _ = sched::sched_setaffinity(unistd::Pid::from_raw(0), cpus);
        }
        self.rlimits.apply()?;
        if self.low_priority {
            let _ = sys::setpriority_process(None, 10);
        }
        if let Some(image) = &self.image {
            image.enter().map_err(Step::EnterImage.tag())?;
        }
        if let Some(credentials) = &self.credentials {
            credentials.assume().map_err(Step::BecomeUser.tag())?;
        }
        // After the change of user, which would clear it.
        prctl::set_pdeathsig(self.kill_on_parent_exit.then_some(Signal::SIGKILL))?;
        unistd::chdir(self.directory.as_c_str()).map_err(Step::EnterDirectory.tag())
    }

    fn contain(&self) -> nix::Result<()> {
        unistd::setsid()?;
        for procs_file in &self.procs_files {
            unistd::write(procs_file, b"0")?;
        }
        let flags = OFlag::O_WRONLY | OFlag::O_CLOEXEC;
        let score = fcntl::open(c"/proc/self/oom_score_adj", flags, Mode::empty())?;
        unistd::write(score, self.oom_score_adj.as_bytes()).map(drop)
    }
}

/// Blocked and ignored signals survive `exec`, as from a supervisor started with `nohup` or `&`.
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

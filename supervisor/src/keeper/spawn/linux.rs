//! What a child does before `exec`, and reaping.

use std::{
    ffi::{CString, OsStr},
    fs::File,
    io::{self, PipeWriter, Seek, Write},
    os::{fd::AsRawFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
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
use rustix::process as sys;

use super::{Context, Reaped, Variables, exec::Program, rlimits::Rlimits};
use crate::{
    Account, LaunchFailure, LaunchFault, account::Credentials, image, kernel_file::KernelFile,
    link, process::children,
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

/// What a child does to become the program.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    Exec,
    Contain,
    EnterImage,
    BecomeUser,
    EnterDirectory,
}

/// An error of the system's holds only its number, so the child can make this without allocating.
struct Failure(Step, io::Error);

impl From<Errno> for Failure {
    fn from(cause: Errno) -> Self {
        Step::Exec.failed()(cause)
    }
}

impl Step {
    fn failed<E: Into<io::Error>>(self) -> impl Fn(E) -> Failure {
        move |cause| Failure(self, cause.into())
    }
}

/// A process that is ready to start.
pub(in crate::keeper) struct Spawn {
    program: Program,
    child: PreExec,
    /// These two are for errors.
    name: PathBuf,
    user: String,
    /// Stays open until the child has inherited it.
    _script: Option<PassedFile>,
}

/// A process that the keeper started, and has to reap.
pub(in crate::keeper) struct Child(u32);

impl Spawn {
    pub(super) fn prepare(
        context: &Context<'_>,
        program: &Path,
        args: &[String],
        variables: Variables<'_>,
        script: Option<PassedFile>,
        output: PipeWriter,
    ) -> io::Result<Self> {
        let Context { spec, account, .. } = context;
        let script_path = script.as_ref().map(PassedFile::path);
        let args = args.iter().map(OsStr::new).chain(script_path.as_deref().map(Path::as_os_str));
        let variables = variables.iter().map(|(name, value)| (*name, &**value)).collect();
        let child = PreExec {
            input: File::open("/dev/null")?,
            output,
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
        let (name, user) = (program.into(), account.name.clone());
        let program = Program::new(program.as_ref(), args, &variables)?;
        Ok(Self { program, child, name, user, _script: script })
    }

    /// Returns once the command is running. SIGCHLD tells of its end.
    pub(in crate::keeper) fn spawn(self, _on_exit: impl FnOnce()) -> Result<Child, LaunchFailure> {
        // SAFETY: these two only make system calls, on data that is ready. `exec` comes next.
        let started = unsafe {
            self.program.start(|| {
                link::close_after_fork();
                self.child.set_up()
            })
        };
        children::note_borrowed_mark();
        started.map(Child).map_err(|failure| self.explain(failure))
    }

    fn explain(&self, Failure(step, cause): Failure) -> LaunchFailure {
        let user = &self.user;
        let what = match step {
            Step::Exec => format!("run {} as {user}", self.name.display()),
            Step::Contain => "contain the command".into(),
            Step::EnterImage => "enter the image, which takes root or a rootless Podman".into(),
            Step::BecomeUser => format!("become user {user}"),
            Step::EnterDirectory => {
                let directory = self.child.directory.to_string_lossy();
                format!("enter the working directory {directory} as {user}")
            }
        };
        let is_shortage = matches!(
            cause.raw_os_error(),
            Some(libc::EAGAIN | libc::ENOMEM | libc::EMFILE | libc::ENFILE)
        );
        let is_hosts_fault = is_shortage || matches!(step, Step::Contain | Step::EnterImage);
        let is_missing = step == Step::Exec && cause.kind() == io::ErrorKind::NotFound;
        let advice = if is_missing { "; the program or its interpreter was not found" } else { "" };
        let detail = format!("cannot {what}: {cause}{advice}");
        LaunchFailure { is_hosts_fault, ..LaunchFailure::new(LaunchFault::SpawnFailed, detail) }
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
    let leader = leader.map(|leader| leader.0);
    let mut leader_exit = None;
    let has_children = children::reap(|pid, exit| {
        if Some(pid) == leader {
            leader_exit = exit;
        }
    });
    Reaped { leader_exit, has_children }
}

/// Gives the keeper the log's umask, and returns the one that commands are to get.
///
/// All threads share a umask, so call this while no other is at work. Whatever else the keeper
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
    input: File,
    output: PipeWriter,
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
    fn set_up(&self) -> Result<(), Failure> {
        unistd::dup2_stdin(&self.input)?;
        unistd::dup2_stdout(&self.output)?;
        unistd::dup2_stderr(&self.output)?;
        self.contain().map_err(Step::Contain.failed())?;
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
            image.enter().map_err(Step::EnterImage.failed())?;
        }
        if let Some(credentials) = &self.credentials {
            credentials.assume().map_err(Step::BecomeUser.failed())?;
        }
        // After the change of user, which would clear it.
        prctl::set_pdeathsig(self.kill_on_parent_exit.then_some(Signal::SIGKILL))?;
        unistd::chdir(self.directory.as_c_str()).map_err(Step::EnterDirectory.failed())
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
fn reset_signals() -> nix::Result<()> {
    // The kernel's `sigaction` with every field zero: the default action, on any architecture.
    let default = [0_u64; 8];
    for signal in 1..=64_i64 {
        // Not through libc, which refuses the signals that its own `posix_spawn` leaves ignored.
        // SAFETY: the kernel reads less than `default` holds, and writes nothing.
        unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, &default, 0_usize, 8_usize) };
    }
    SigSet::empty().thread_set_mask()
}

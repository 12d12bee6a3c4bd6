//! Creating a process suspended, containing it, and only then letting it run.

use std::{
    env,
    ffi::OsStr,
    fs::{self, File},
    io::{self, PipeWriter},
    os::windows::process::CommandExt,
    path::{Path, PathBuf},
    process::{self, Command, Stdio},
    sync::Arc,
    thread,
    time::Duration,
};

use super::{Context, Reaped, Variables};
use crate::{
    Account, Exit, LaunchFailure, LaunchFault,
    containment::{Enclosure, MARKER},
    process::Process,
    win32::{
        codes::STATUS_DLL_INIT_FAILED,
        desktop,
        integrity::{self, Label},
        process::{
            BELOW_NORMAL_PRIORITY_CLASS, CREATE_NEW_PROCESS_GROUP, CREATE_SUSPENDED, Handle,
        },
        processors,
    },
};

const CPU_COUNT_VARIABLE: &str = "NUMBER_OF_PROCESSORS";

/// The variables that come from the account.
pub(super) fn account_variables(account: &Account) -> [(&'static str, &OsStr); 3] {
    let name = account.name.as_ref();
    [("HOME", account.home.as_ref()), ("USER", name), ("LOGNAME", name)]
}

/// A process that is ready to start.
pub(in crate::keeper) struct Spawn {
    command: Command,
    enclosure: Arc<dyn Enclosure>,
    affinity: Option<usize>,
    drops_elevation: bool,
}

/// A process that the keeper started.
pub(in crate::keeper) struct Child(process::Child);

impl Spawn {
    pub(super) fn prepare(
        context: &Context<'_>,
        program: &Path,
        args: &[String],
        variables: Variables<'_>,
        script: Option<PassedFile>,
        output: PipeWriter,
    ) -> io::Result<Self> {
        let spec = context.spec;
        let mut command = Command::new(program);
        command.env_clear().envs(variables);
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        let is_cmd = program.file_stem().is_some_and(|stem| stem.eq_ignore_ascii_case("cmd"));
        // Given a UNC path, `cmd.exe` only warns, and carries on in the Windows folder.
        if is_cmd && spec.directory.to_string_lossy().replace('/', r"\").starts_with(r"\\") {
            let directory = spec.directory.display();
            return Err(io::Error::other(format!(
                "cmd.exe cannot start in {directory}; choose a local folder, and `pushd` there"
            )));
        }
        match (is_cmd, script, args) {
            // `cmd.exe` has quoting of its own: after `/s /c` it takes off one pair of quotes, and no more.
            (true, Some(script), _) => {
                command.args(args).raw_arg(format!(r#"""{}"""#, script.0.display()))
            }
            (true, None, [switches @ .., text]) => {
                command.args(switches).raw_arg(format!(r#""{text}""#))
            }
            (_, script, _) => command.args(args).args(script.iter().map(PassedFile::path)),
        };
        let priority = if spec.limits.low_priority { BELOW_NORMAL_PRIORITY_CLASS } else { 0 };
        command
            .current_dir(&spec.directory)
            .creation_flags(CREATE_SUSPENDED | CREATE_NEW_PROCESS_GROUP | priority);
        // A sweep would take a process that broke away with the marker for an orphan of the tree.
        if context.enclosure.allows_breakaway() {
            command.env_remove(MARKER);
        }
        // Many programs start this many threads. A count of the caller's own stays.
        let cpus = &spec.limits.cpus;
        let machines_count = env::var(CPU_COUNT_VARIABLE).ok();
        if !cpus.is_empty() && spec.env.get(CPU_COUNT_VARIABLE) == machines_count.as_ref() {
            command.env(CPU_COUNT_VARIABLE, cpus.len().to_string());
        }
        // With several groups, the job has the affinity.
        let affinity = processors::masks(cpus).remove(&0);
        Ok(Self {
            command,
            enclosure: context.enclosure.clone(),
            affinity: affinity.filter(|_| !processors::has_several_groups()),
            drops_elevation: spec.drops_elevation,
        })
    }

    /// Returns once the command is running. `on_exit` is called at its end.
    pub(in crate::keeper) fn spawn(
        mut self,
        on_exit: impl FnOnce() + Send + 'static,
    ) -> Result<Child, LaunchFailure> {
        let failure = |step: String, cause| {
            LaunchFailure::new(LaunchFault::SpawnFailed, format!("cannot {step}: {cause}"))
        };
        let mut child =
            self.command.spawn().map_err(|cause| match self.command.get_current_dir() {
                Some(dir) if !dir.is_dir() => {
                    failure(format!("enter the working directory {}", dir.display()), cause)
                }
                _ => failure(format!("run {}", self.command.get_program().display()), cause),
            })?;
        let released = self.contain_and_resume(&child, on_exit);
        if let Err(cause) = released {
            let _ = child.kill();
            return Err(failure("contain the command".into(), cause));
        }
        Ok(Child(child))
    }

    fn contain_and_resume(
        &self,
        child: &process::Child,
        on_exit: impl FnOnce() + Send + 'static,
    ) -> io::Result<()> {
        let handle = Arc::new(Handle::of_child(child)?);
        self.enclosure.admit(Process::behind(handle.clone()))?;
        if let Some(mask) = self.affinity {
            // Not worth failing for: the CPUs may be outside the keeper's own.
            let _ = handle.set_affinity(mask);
        }
        let first_thread = handle.first_thread()?;
        if self.drops_elevation {
            integrity::close_own_process()?;
            integrity::lower_process(&handle, &first_thread)?;
        }
        thread::Builder::new().spawn(move || {
            handle.ends_within(Duration::MAX);
            on_exit();
        })?;
        first_thread.resume()
    }
}

impl Child {
    /// Windows has no such signal, and its enclosures need no new handle to kill.
    pub(in crate::keeper) fn kill_group(&self) {}

    pub(in crate::keeper) fn pid(&self) -> u32 {
        self.0.id()
    }
}

/// Only the leader is the keeper's child here.
pub(in crate::keeper) fn reap(leader: Option<&mut Child>) -> Reaped {
    match leader.map(|leader| leader.0.try_wait()) {
        Some(Ok(None)) => Reaped { leader_exit: None, has_children: true },
        Some(Ok(Some(status))) => {
            Reaped { leader_exit: status.code().map(Exit::Code), has_children: false }
        }
        Some(Err(_)) | None => Reaped { leader_exit: None, has_children: false },
    }
}

/// The failed launch that `exit` stands for, if a program could not start for want of desktop heap.
pub(in crate::keeper) fn failure_behind(exit: Exit) -> Option<LaunchFailure> {
    blame_desktop_heap(exit, desktop::has_room)
}

/// A job's own broken DLL gives the same code, and must not be retried for free.
fn blame_desktop_heap(exit: Exit, has_room: impl FnOnce() -> bool) -> Option<LaunchFailure> {
    (exit == Exit::Code(STATUS_DLL_INIT_FAILED) && !has_room()).then(|| {
        LaunchFailure::of_host(format!(
            "a program ended with {exit}, and this account's desktop heap is used up; \
             `framewarden doctor` says how to enlarge it"
        ))
    })
}

/// Windows has no umask.
pub(in crate::keeper) fn replace_umask(_mask: u32) -> u32 {
    0
}

/// Windows has no OOM killer.
pub(in crate::keeper) fn usual_oom_score_adj() -> i32 {
    0
}

/// A file in the attempt's directory, which the command's account owns too. It is not held open,
/// since `cmd.exe` shares a file with no other writer.
pub(in crate::keeper) struct PassedFile(PathBuf);

impl PassedFile {
    pub(in crate::keeper) fn new(dir: &Path, name: &str, text: &str) -> io::Result<Self> {
        let path = dir.join(name);
        fs::write(&path, text)?;
        // A tree that has dropped its elevation can write nothing else in that directory.
        if integrity::is_elevated() {
            Label::Open.apply_to(&path)?;
        }
        Ok(Self(path))
    }

    pub(in crate::keeper) fn path(&self) -> PathBuf {
        self.0.clone()
    }

    pub(in crate::keeper) fn into_file(self) -> io::Result<File> {
        File::open(self.0)
    }
}

/// Windows does not say what another process has open.
pub(in crate::keeper) fn pipe_inode(_pipe: &io::PipeWriter) -> u64 {
    0
}

/// Windows has none.
pub(super) struct Namespaces;

impl Namespaces {
    pub(super) fn new(_spec: &crate::Spec) -> Self {
        Self
    }

    pub(super) fn may_move_thread(&self) -> bool {
        false
    }

    pub(super) fn enter(&self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dll_that_fails_to_start_is_the_hosts_fault_only_on_a_full_desktop() {
        let blames_host = |code, has_room| {
            blame_desktop_heap(Exit::Code(code), || has_room).is_some_and(|it| it.is_hosts_fault)
        };
        assert!(blames_host(STATUS_DLL_INIT_FAILED, false));
        assert!(!blames_host(STATUS_DLL_INIT_FAILED, true));
        assert!(!blames_host(1, false));
    }
}

//! What to run, and the caller's own record of it.

use std::{collections::BTreeMap, env, io, path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Account, Bytes, Diagnosis, Image, Limits, Outcome};

/// What to run, as whom, and within which bounds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Spec {
    /// The executable.
    pub program: PathBuf,
    /// Its arguments. `cmd.exe` gets the last as it is, between quotes, which suits `/s /c`.
    pub args: Vec<String>,
    /// Text that the program receives as a file, named by one more argument.
    pub script: Option<String>,
    /// What runs before the command.
    pub prolog: Option<Prolog>,
    /// Where the prolog and the command run, if not on the host's own files. It takes root, or Podman.
    #[serde(default)]
    pub image: Option<Image>,
    /// The whole environment, but for `HOME`, `USER`, `LOGNAME` and `SHELL`, which default to
    /// the account's, and `TMPDIR`. Only the command sees it, and only once it runs as that account.
    pub env: BTreeMap<String, String>,
    /// The working directory.
    pub directory: PathBuf,
    /// Whose account runs the command and writes its log.
    pub run_as: RunAs,
    /// On Windows, the tree runs and its log is written at the integrity level of an ordinary
    /// prompt. That shuts it out of an elevated supervisor, its keepers, and what they have labelled.
    #[serde(default)]
    pub drops_elevation: bool,
    /// Permission bits withheld from the files that the command creates, in place of the caller's.
    pub umask: Option<u32>,
    /// Where standard output and standard error go.
    pub log: LogSpec,
    /// What the tree may use.
    #[serde(flatten)]
    pub limits: Limits,
    /// How long a tree has between SIGTERM and SIGKILL. Zero sends no SIGTERM.
    pub grace: Duration,
    /// The tree is killed once the command has run for this long.
    pub timeout: Option<Duration>,
    /// The tree is killed after this long without CPU time, I/O or output.
    pub hung_after: Option<Duration>,
    /// How long processes that outlive the command may go on working. Idle ones get a few seconds.
    /// One that is then still at work turns a success into [`KillCause::OutputIncomplete`](crate::KillCause::OutputIncomplete).
    #[serde(default)]
    pub leftover_timeout: Duration,
    /// Names of programs that other trees may come to use, such as a licence daemon. One that the
    /// command starts leaves the tree, and is stopped once no attempt of this supervisor is running.
    #[serde(default)]
    pub shared_daemons: Vec<String>,
    /// Whose `/dev/shm` and System V segments the tree uses.
    #[serde(default)]
    pub shared_memory: SharedMemory,
    /// Kill the tree if the supervising process dies, rather than wait for another.
    #[serde(rename = "tethered")]
    pub kill_on_parent_exit: bool,
}

impl Spec {
    /// Runs `program` under the caller's account, in its working directory, without limits. Of the
    /// caller's variables it gets only those that any program needs, such as `PATH`.
    pub fn new(program: impl Into<PathBuf>, log: impl Into<PathBuf>) -> Self {
        let inherited = |name: &str| Some((name.into(), env::var(name).ok()?));
        Self {
            program: program.into(),
            args: Vec::new(),
            script: None,
            prolog: None,
            image: None,
            env: ["PATH", "SystemRoot"].into_iter().filter_map(inherited).collect(),
            directory: env::current_dir().unwrap_or_else(|_| "/".into()),
            run_as: RunAs::Supervisor,
            drops_elevation: false,
            umask: None,
            log: LogSpec::new(log),
            limits: Limits::default(),
            grace: Duration::ZERO,
            timeout: None,
            hung_after: None,
            leftover_timeout: Duration::from_secs(30),
            shared_daemons: Vec::new(),
            shared_memory: SharedMemory::Auto,
            kill_on_parent_exit: false,
        }
    }

    /// Keeps the calling thread to what the tree could open, for as long as the result is held.
    #[cfg(windows)]
    pub(crate) fn lower_thread(&self) -> io::Result<Option<crate::host::LoweredThread>> {
        self.drops_elevation.then(crate::host::LoweredThread::new).transpose()
    }

    /// Adds arguments.
    #[must_use]
    pub fn with_args(mut self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }
}

/// A step that prepares for the command, with the same enclosure, account, environment and log.
///
/// It adds to the command's environment by writing `NAME=value` lines to the file that
/// `FRAMEWARDEN_EXPORTS` names. Processes that it leaves running become part of the tree.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Prolog {
    /// The executable.
    pub program: PathBuf,
    /// Its arguments.
    pub args: Vec<String>,
    /// The launch fails if it runs for longer.
    pub timeout: Duration,
}

impl Prolog {
    /// A prolog that runs `program` with `args`, for no longer than `timeout`.
    pub fn new(program: impl Into<PathBuf>, args: Vec<String>, timeout: Duration) -> Self {
        Self { program: program.into(), args, timeout }
    }
}

/// Whose shared memory a tree uses, and what becomes of what it leaves there. All but the first
/// take `CAP_SYS_ADMIN`, and telling what a tree has made takes a memory cgroup too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SharedMemory {
    /// The host's. Nothing is removed.
    #[default]
    Host,
    /// The host's. What the tree has made is removed only if it is killed for memory.
    Shell,
    /// The host's. What the tree has made is removed, unless it may be somebody's output.
    Auto,
    /// Its own, which ends with it.
    Private,
}

/// The choice of account.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RunAs {
    /// The supervisor's own account, even if that is root.
    Supervisor,
    /// A named account, which may not be root.
    User {
        /// The login name.
        name: String,
        /// Stands in when the host does not know `name`.
        fallback: Option<String>,
        /// Its primary group, in place of the account's. That stays among its other groups.
        gid: Option<u32>,
    },
}

/// Where and how output is kept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LogSpec {
    /// The file. Missing directories are created.
    pub path: PathBuf,
    /// Start each line with `[HH:MM:SS] `, in local time.
    pub timestamps: bool,
    /// A log that is in the way becomes `.1`, `.2` and so on up to this; then the last is reused.
    pub old_logs: u32,
    /// The launch fails if finding the account and opening the file take longer.
    #[serde(rename = "patience")]
    pub open_timeout: Duration,
    /// Permission bits withheld from new logs and directories. Only its owner may ever write a log.
    pub umask: u32,
    /// The tree is killed when the log grows past this.
    pub limit: Option<Bytes>,
    /// The tree is killed within a second after its command has written nothing for this long.
    #[serde(default)]
    pub silence_timeout: Option<Duration>,
    /// How many of the last lines [`Metadata::diagnose`] is given, up to 1 MiB.
    pub tail_lines: usize,
}

impl LogSpec {
    /// A log without timestamps that only its owner can write.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Self {
            // A keeper works in the root directory.
            path: std::path::absolute(&path).unwrap_or(path),
            timestamps: false,
            old_logs: 15,
            open_timeout: Duration::from_secs(600),
            umask: 0o022,
            limit: None,
            silence_timeout: None,
            tail_lines: 0,
        }
    }
}

/// The caller's own record of an attempt. It is stored beside the [`Spec`], comes back after a
/// restart, and words the log's opening and closing lines.
pub trait Metadata: Serialize + DeserializeOwned + Send + Sync + 'static {
    /// The part that changes, for [`Handle::write_note`](crate::Handle::write_note). Use `()` for none.
    type Note: Serialize + DeserializeOwned + Send + 'static;

    /// Runs before the log is opened, and alone among these hooks has the keeper's own rights.
    fn prepare_log(&self, _account: &Account) {}

    /// Written before the command starts.
    fn log_header(&self, _spec: &Spec, _account: &Account) -> String {
        String::new()
    }

    /// Written once the tree is gone.
    fn log_footer(&self, _outcome: &Outcome) -> String {
        String::new()
    }

    /// Takes the place of the log's file. It is made in the keeper, with the rights of the command's user.
    fn log_sink(&self) -> Option<io::Result<Box<dyn LogSink>>> {
        None
    }

    /// Called once the command has printed something, unless it is brief. What it returns makes [`Status::progress`](crate::Status::progress).
    fn progress_reader(&self, _spec: &Spec) -> Option<ProgressReader> {
        None
    }

    /// What the end of its output says of a command that failed unkilled. It becomes
    /// [`Outcome::diagnosis`].
    fn diagnose(&self, _tail: &[u8]) -> Option<Diagnosis> {
        None
    }
}

/// A name is often all that a caller needs to know its attempts again.
impl Metadata for String {
    type Note = String;
}

impl Metadata for serde_json::Value {
    type Note = Self;
}

/// Given the next whole lines of output, says what share of all the work is done by now. `None`
/// withdraws an earlier figure.
pub type ProgressReader = Box<dyn FnMut(&[u8]) -> Option<f64>>;

/// Somewhere other than a file for a log to go. The keeper drops it after the outcome is out, so
/// that is the time to go on trying.
pub trait LogSink: Send {
    /// Output, cut anywhere and without timestamps. The command waits for as long as this does.
    fn write(&mut self, output: &[u8]);

    /// Called after the footer; the outcome waits for it. The error says what has not arrived.
    fn flush(&mut self) -> Result<(), String>;
}

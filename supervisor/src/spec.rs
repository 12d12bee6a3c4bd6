use std::{collections::BTreeMap, io, path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Account, Bytes, Outcome};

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
    /// The whole environment, but for `HOME`, `USER`, `LOGNAME` and `SHELL`, which default to
    /// the account's. Only the command sees it, and only once it runs as that account.
    pub env: BTreeMap<String, String>,
    /// The working directory.
    pub directory: PathBuf,
    /// Whose account runs the command and writes its log.
    pub run_as: RunAs,
    /// Where standard output and standard error go.
    pub log: LogSpec,
    /// The tree is killed when its memory and swap together pass this.
    pub memory_limit: Option<Bytes>,
    /// The logical CPUs that the tree may run on. Empty means any that the supervisor may.
    #[serde(default)]
    pub cpus: Vec<u32>,
    /// The tree gives way to other programs.
    #[serde(default)]
    pub low_priority: bool,
    /// How long a tree has between SIGTERM and SIGKILL. Zero sends no SIGTERM.
    pub grace: Duration,
    /// The tree is killed once the command has run for this long.
    pub timeout: Option<Duration>,
    /// The tree is killed after this long without CPU time, I/O or output.
    pub hung_after: Option<Duration>,
    /// Kill the tree if the supervising process dies, rather than wait for another.
    pub tethered: bool,
}

impl Spec {
    /// Runs `program` in `/` under the caller's account, without limits.
    pub fn new(program: impl Into<PathBuf>, log: impl Into<PathBuf>) -> Self {
        Self {
            program: program.into(),
            args: Vec::new(),
            script: None,
            prolog: None,
            env: BTreeMap::new(),
            directory: "/".into(),
            run_as: RunAs::Supervisor,
            log: LogSpec::new(log),
            memory_limit: None,
            cpus: Vec::new(),
            low_priority: false,
            grace: Duration::ZERO,
            timeout: None,
            hung_after: None,
            tethered: false,
        }
    }
}

/// A step that prepares for the command, with the same container, account, environment and log.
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
    /// A prolog with the fields of these names.
    pub fn new(program: impl Into<PathBuf>, args: Vec<String>, timeout: Duration) -> Self {
        Self { program: program.into(), args, timeout }
    }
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
    pub patience: Duration,
    /// Permission bits withheld from new logs and directories.
    pub umask: u32,
    /// The tree is killed when the log grows past this.
    #[serde(default)]
    pub limit: Option<Bytes>,
    /// How many of the last lines [`Label::diagnose`] is given, up to 1 MiB.
    #[serde(default)]
    pub tail_lines: usize,
}

impl LogSpec {
    /// A log without timestamps that only its owner can write.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            timestamps: false,
            old_logs: 15,
            patience: Duration::from_secs(600),
            umask: 0o022,
            limit: None,
            tail_lines: 0,
        }
    }
}

/// The caller's own record of an attempt. It is stored beside the [`Spec`], comes back after a
/// restart, and words the log's opening and closing lines.
pub trait Label: Serialize + DeserializeOwned + Send + Sync + 'static {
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

    /// What the end of its output says of a command that failed unkilled. It becomes
    /// [`Outcome::diagnosis`].
    fn diagnose(&self, _tail: &[u8]) -> Option<String> {
        None
    }
}

/// Somewhere other than a file for a log to go. The keeper drops it after the outcome is out, so
/// that is the time to go on trying.
pub trait LogSink: Send {
    /// Output, cut anywhere and without timestamps. The command waits for as long as this does.
    fn write(&mut self, output: &[u8]);

    /// Called after the footer; the outcome waits for it. The error says what has not arrived.
    fn flush(&mut self) -> Result<(), String>;
}

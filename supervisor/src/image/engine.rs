//! Calling the `docker` or `podman` command, which may hang and must not hold its caller for ever.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsStr,
    fs::File,
    io::{self, Read, Seek},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    thread,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use crate::AwaitedChild;

/// For any call but a pull. Removing a container with much in it takes a while.
const TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// How much of a call's output is read.
const MAX_OUTPUT: u64 = 1 << 20;
/// How many of the last lines of a complaint are kept.
const MAX_LINES: usize = 4;

/// The starts of the variables that the engines read.
const VARIABLES: [&str; 10] = [
    "PATH",
    "HOME",
    "TMPDIR",
    "XDG_",
    "DBUS_",
    "DOCKER_",
    "CONTAINER",
    "REGISTRY_",
    "SSL_CERT_",
    "GNUPGHOME",
];

/// Docker's or Podman's command. Its methods block, and their errors are its own words.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Engine {
    program: PathBuf,
    env: BTreeMap<String, String>,
}

/// What both engines say of an image.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
#[cfg_attr(windows, expect(dead_code, reason = "Windows runs no images"))]
pub(super) struct Inspected {
    pub(super) id: String,
    repo_digests: Option<Vec<String>>,
    pub(super) config: Option<Config>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
#[cfg_attr(windows, expect(dead_code, reason = "Windows runs no images"))]
pub(super) struct Config {
    pub(super) entrypoint: Option<Vec<String>>,
    pub(super) env: Option<Vec<String>>,
}

impl Engine {
    /// It will run under this process's account, with those of this process's variables that it reads.
    pub fn new(program: impl Into<PathBuf>) -> Self {
        let is_read = |name: &str| {
            VARIABLES.iter().any(|start| name.starts_with(start))
                || name.to_lowercase().ends_with("_proxy")
        };
        let all = env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        Self { program: program.into(), env: all.filter(|(name, _)| is_read(name)).collect() }
    }

    /// Its path, or its name.
    pub fn program(&self) -> &Path {
        &self.program
    }

    /// Fails unless it could run a container: for Docker, unless its daemon answers.
    pub fn version(&self) -> io::Result<String> {
        let whose = if self.is_podman()? { "{{.Client.Version}}" } else { "{{.Server.Version}}" };
        self.ask(["version", "--format", whose])
    }

    /// Whether it would start without a pull.
    pub fn has_image(&self, name: &str) -> bool {
        self.inspect(name).is_ok()
    }

    /// Pulls an image again, if it is here and came from a registry, since its tag may have moved.
    /// Returns its new id if it did.
    pub fn refresh(&self, name: &str, timeout: Duration) -> io::Result<Option<String>> {
        let Ok(old) = self.inspect(name) else { return Ok(None) };
        // A registry may have a stranger's image under the name of one that was built here.
        let is_local = |name: &str| name.starts_with("localhost/");
        if is_local(name) || old.repo_digests.iter().flatten().all(|digest| is_local(digest)) {
            return Ok(None);
        }
        let started = Instant::now();
        self.capture(self.command(["pull", "--quiet", "--", name]), || {
            started.elapsed() > timeout
        })?;
        Ok(Some(self.inspect(name)?.id).filter(|id| *id != old.id))
    }

    /// Runs `shell` in a container of an image that is here, with more `flags` for `run`.
    pub fn try_image(&self, name: &str, shell: &Path, flags: &[String]) -> io::Result<()> {
        let shell = shell.to_string_lossy();
        let start = ["run", "--rm", "--pull=never", "--network=host"].into_iter();
        let end = ["--entrypoint", &shell, "--", name, "-c", ":"];
        self.ask(start.chain(flags.iter().map(String::as_str)).chain(end)).map(drop)
    }

    pub(super) fn inspect(&self, name: &str) -> io::Result<Inspected> {
        let answer = self.ask(["image", "inspect", "--", name])?;
        let [image]: [Inspected; 1] = serde_json::from_str(&answer)?;
        Ok(image)
    }

    /// The names of the containers that start with `prefix`, running or not.
    pub(crate) fn containers(&self, prefix: &str) -> io::Result<Vec<String>> {
        let filter = format!("name={prefix}");
        let names = self.ask(["ps", "--all", "--filter", &filter, "--format", "{{.Names}}"])?;
        Ok(names.lines().filter(|name| name.starts_with(prefix)).map(String::from).collect())
    }

    /// With its anonymous volumes. One that does not exist is no error.
    pub(crate) fn remove(&self, name: &str) -> io::Result<()> {
        match self.ask(["rm", "--force", "--volumes", name]) {
            Err(error) if error.kind() == io::ErrorKind::TimedOut => Err(error),
            Err(error) if !self.containers(name)?.is_empty() => Err(error),
            _ => Ok(()),
        }
    }

    /// Podman is often installed as `docker`. It then gives either name, but never Docker's capital.
    pub(super) fn is_podman(&self) -> io::Result<bool> {
        let name = self.program.file_name().unwrap_or_default().to_string_lossy();
        Ok(name.contains("podman") || !self.ask(["--version"])?.starts_with("Docker"))
    }

    pub(super) fn command(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
        let mut command = Command::new(&self.program);
        command.args(args).env_clear().envs(&self.env).current_dir("/").stdin(Stdio::null());
        command
    }

    pub(super) fn ask(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> io::Result<String> {
        let deadline = Instant::now() + TIMEOUT;
        self.capture(self.command(args), || Instant::now() > deadline)
    }

    /// Into files, since what the engine leaves running could hold a pipe open.
    pub(super) fn capture(
        &self,
        mut command: Command,
        is_overdue: impl FnMut() -> bool,
    ) -> io::Result<String> {
        let [output, errors] = [tempfile::tempfile()?, tempfile::tempfile()?];
        command.stdout(output.try_clone()?).stderr(errors.try_clone()?);
        let status = self.run(command, is_overdue)?;
        if status.success() {
            return read(output);
        }
        let errors = read(errors)?;
        let lines: Vec<_> = errors.lines().filter(|line| !line.trim().is_empty()).collect();
        let words = lines[lines.len().saturating_sub(MAX_LINES)..].join("; ");
        Err(io::Error::other(format!("{} failed ({status}): {words}", self.program.display())))
    }

    pub(super) fn run(
        &self,
        mut command: Command,
        is_overdue: impl FnMut() -> bool,
    ) -> io::Result<ExitStatus> {
        let program = self.program.display();
        let _awaited = AwaitedChild::hold();
        let child = command.spawn().map_err(|cause| {
            io::Error::other(format!("cannot run {program}: {cause}; is it installed?"))
        })?;
        let overdue =
            || io::Error::new(io::ErrorKind::TimedOut, format!("{program} did not answer"));
        wait(child, is_overdue)?.ok_or_else(overdue)
    }
}

/// `None` if it had to be killed.
fn wait(mut child: Child, mut is_overdue: impl FnMut() -> bool) -> io::Result<Option<ExitStatus>> {
    while !is_overdue() {
        if let Some(status) = child.try_wait()? {
            return Ok(Some(status));
        }
        thread::sleep(POLL_INTERVAL);
    }
    child.kill()?;
    child.wait().map(|_| None)
}

fn read(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(MAX_OUTPUT).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).trim().into())
}

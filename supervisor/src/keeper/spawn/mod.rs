//! Starting a process, contained and unprivileged before its first instruction.

#[cfg_attr(unix, path = "linux.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;

use std::{
    ffi::OsString,
    io,
    path::Path,
    process::{Command, Stdio},
    sync::Arc,
};

pub(super) use os::{Child, Launch, Scratch, reap, usual_oom_score_adj};

use super::{exports::Exports, log::Opened};
use crate::{
    Prolog, Spec,
    containment::{Container, MARKER},
    store::AttemptDir,
};

/// Makes the [`Launch`]es of one attempt: its prolog, if it has one, and its command.
pub(super) struct Launcher<'a> {
    pub(super) spec: &'a Spec,
    pub(super) dir: &'a AttemptDir,
    pub(super) marker: &'a str,
    pub(super) log: Opened,
    pub(super) container: Arc<dyn Container>,
}

impl Launcher<'_> {
    pub(super) fn prolog(&self, prolog: &Prolog, exports: &Exports) -> io::Result<Launch> {
        let command = self.plain(&prolog.program, [exports.variable()].into())?;
        Launch::prepare(self, command, &prolog.args, None)
    }

    /// Gives up the keeper's own hold on the log's pipe.
    pub(super) fn command(self, exported: Vec<(OsString, OsString)>) -> io::Result<Launch> {
        // `cmd.exe` goes by the extension, and nothing else minds it.
        let script =
            self.spec.script.as_ref().map(|text| Scratch::new(self.dir.path(), "script.cmd", text));
        Launch::prepare(
            &self,
            self.plain(&self.spec.program, exported)?,
            &self.spec.args,
            script.transpose()?,
        )
    }

    fn plain(&self, program: &Path, extra_env: Vec<(OsString, OsString)>) -> io::Result<Command> {
        let (mut command, output) = (Command::new(program), &self.log.output);
        command.env_clear().envs(os::account_variables(&self.log.account));
        command.envs(&self.spec.env).envs(extra_env).env(MARKER, self.marker);
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?);
        Ok(command)
    }
}

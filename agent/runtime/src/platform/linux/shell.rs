//! Handing text to a POSIX shell.

use std::path::Path;

use framewarden_supervisor::Spec;
use tokio::process::Command;

/// The kernel takes 128 KiB for one argument.
const MAX_ARGUMENT_BYTES: usize = 100_000;

pub fn args(_shell: &Path, text: String) -> Vec<String> {
    // A shell would take such text for options. `--` is no help: tcsh takes that for the command.
    let text = if text.starts_with(['-', '+']) { format!(" {text}") } else { text };
    vec!["-c".into(), text]
}

/// Has the shell that `spec.program` names run `text`, however long that is.
pub fn set_text(spec: &mut Spec, text: String) {
    if text.len() > MAX_ARGUMENT_BYTES {
        spec.script = Some(text);
    } else {
        spec.args = args(&spec.program, text);
    }
}

pub fn command(shell: &Path, text: &str) -> Command {
    let mut command = Command::new(shell);
    command.args(args(shell, text.into()));
    command
}

/// What the shell says of `text` without running it. Only these shells are known to take `-n` so.
pub fn mistake(shell: &Path, text: &str) -> Option<String> {
    ["sh", "bash", "dash", "ksh", "zsh"].iter().find(|name| shell.ends_with(name))?;
    let mut command = std::process::Command::new(shell);
    let said = command.arg("-n").args(args(shell, text.into())).output().ok()?;
    (!said.status.success()).then(|| String::from_utf8_lossy(&said.stderr).trim().into())
}

/// Has a program run with exactly these words. Returns whether that is without a shell.
pub fn set_words(spec: &mut Spec, words: Vec<String>) -> bool {
    let mut words = words.into_iter();
    spec.program = words.next().unwrap_or_default().into();
    spec.args = words.collect();
    true
}

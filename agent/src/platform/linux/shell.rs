//! Handing text to a POSIX shell.

use std::path::Path;

use framewarden_supervisor::Spec;
use tokio::process::Command;

/// The kernel takes 128 KiB for one argument.
const LONGEST_ARGUMENT: usize = 100_000;

pub(crate) fn args(_shell: &Path, text: String) -> Vec<String> {
    vec!["-c".into(), "--".into(), text]
}

/// Has the shell that `spec.program` names run `text`, however long that is.
pub(crate) fn set_text(spec: &mut Spec, text: String) {
    if text.len() > LONGEST_ARGUMENT {
        spec.script = Some(text);
    } else {
        spec.args = args(&spec.program, text);
    }
}

pub(crate) fn command(shell: &Path, text: &str) -> Command {
    let mut command = Command::new(shell);
    command.args(args(shell, text.into()));
    command
}

/// Text that runs a program with exactly these words, none of which holds NUL.
pub(crate) fn join(words: &[String]) -> String {
    format!("exec {}", shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default())
}

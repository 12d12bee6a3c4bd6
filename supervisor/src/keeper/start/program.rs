//! The program that keepers run, and the check that it really is one.

use std::{
    io::{self, Read, Write},
    path::{self, PathBuf},
    process::{Child, Command, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use crate::{keeper::error_log, link::Listener, store::AttemptDir};

/// The word of its command line that makes a process a keeper, and those that may follow it.
pub(super) const NAME: &str = "framewarden-keeper";
pub(super) const KEEP: &str = "keep";
pub(super) const FOOTER: &str = "footer";

/// What a keeper prints first.
const GREETING: &[u8] = b"framewarden-keeper\n";
/// Long enough for a host that is thrashing. Only a program that is no keeper waits it out.
const GREETING_TIMEOUT: Duration = Duration::from_secs(60);
const REMEDY: &str = "it must call `Keeper::this_program` first in `main`";

/// What a process is started for.
pub(in crate::keeper) enum Mode {
    /// To see these attempts through. The next is asked for when the last has left nothing.
    Keep(Box<dyn Iterator<Item = (AttemptDir, Listener)>>),
    /// To end the log of an attempt whose keeper died.
    WriteFooter(AttemptDir),
}

/// A command that runs `program`, or else this very program.
pub(super) fn command(program: Option<&PathBuf>) -> io::Result<Command> {
    let path = match program {
        Some(program) => path::absolute(program)?,
        // The same executable, even if an upgrade has replaced the file.
        None if cfg!(unix) => "/proc/self/exe".into(),
        None => std::env::current_exe()?,
    };
    let mut command = Command::new(path);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    Ok(command)
}

/// Has the program's standard error go to the `keeper.log` in `dir`, and its greeting to us.
pub(super) fn capture_output(command: &mut Command, dir: &AttemptDir) {
    // A full disk costs the evidence, and not the attempt.
    let errors = error_log::open(dir).map_or(Stdio::null(), Stdio::from);
    command.stdout(Stdio::piped()).stderr(errors);
}

/// Tells the supervisor that this program is a keeper.
pub(super) fn greet() {
    // The supervisor may have died, which is no reason to stop.
    let mut output = io::stdout();
    let _ = output.write_all(GREETING).and_then(|()| output.flush());
}

/// Waits until `child`, which `command` started, has greeted. Kills it if it does not.
pub(super) fn await_greeting(
    command: &Command,
    mut child: Child,
    dir: &AttemptDir,
) -> io::Result<Child> {
    let failure = match read_greeting(&mut child) {
        Ok(true) => return Ok(child),
        Ok(false) => {
            let program = command.get_program().display();
            let what = format!("{program} did not answer as a keeper ({REMEDY})");
            io::Error::other(error_log::explain(dir, &what))
        }
        Err(error) => error,
    };
    if child.kill().is_ok() {
        let _ = child.wait();
    }
    Err(failure)
}

fn read_greeting(child: &mut Child) -> io::Result<bool> {
    let Some(output) = child.stdout.take() else { return Ok(false) };
    let (answer, answered) = mpsc::channel();
    // A pipe cannot be read with a timeout. The thread ends when the child does.
    thread::Builder::new().spawn(move || {
        let bytes = io::BufReader::new(output).bytes().map_while(Result::ok);
        answer.send(bytes.take(GREETING.len()).eq(GREETING.iter().copied()))
    })?;
    Ok(answered.recv_timeout(GREETING_TIMEOUT) == Ok(true))
}

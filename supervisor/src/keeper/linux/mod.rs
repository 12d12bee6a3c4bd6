//! Starting a keeper, and its first steps.

mod cradle;
mod title;

use std::{
    env, io,
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, Stdio},
};

pub(crate) use cradle::Cradle;
use nix::{sys::prctl, unistd};

use super::{EPITAPH, Errand, NAME};
use crate::{
    containment::{MARKER, Site},
    host::descriptors,
    pressure::ONE_HEAP,
    store::AttemptDir,
};

pub(crate) fn start_epitaph(dir: &AttemptDir, site: &Site) -> io::Result<tokio::process::Child> {
    tokio::process::Command::from(this_program([NAME, EPITAPH], dir.path(), &site.name)).spawn()
}

/// `None` if this process is no keeper. In a cradle, this returns in each keeper that it forks.
pub(super) fn errand() -> io::Result<Option<Errand>> {
    let mut args = env::args_os();
    match (args.next().unwrap_or_default(), args.next().unwrap_or_default(), args.next()) {
        (name, _, Some(_)) if name == cradle::NAME => {
            let (dir, listener) = cradle::serve()?;
            unistd::setsid()?;
            // Out of reach of a `pkill` meant for the supervisor.
            prctl::set_name(c"fw-keeper")?;
            prctl::set_child_subreaper(true)?;
            Ok(Some(Errand::Keep(dir, listener)))
        }
        (name, word, Some(dir)) if name == NAME && word == EPITAPH => {
            Ok(Some(Errand::Epitaph(AttemptDir::at(dir.into()))))
        }
        (name, ..) if name == NAME => Err(io::Error::other("only a supervisor starts keepers")),
        _ => Ok(None),
    }
}

fn this_program([name, word]: [&str; 2], dir: &Path, marker: &str) -> Command {
    // This very executable, even if an upgrade has replaced the file.
    let mut command = Command::new("/proc/self/exe");
    command.arg0(name).arg(word).arg(dir).current_dir("/");
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let needed = ["TZ", "LD_LIBRARY_PATH", "SSL_CERT_FILE", "SSL_CERT_DIR"]
        .map(|name| Some((name, env::var_os(name)?)));
    command.env_clear().envs(needed.into_iter().flatten()).env(MARKER, marker);
    command.envs(ONE_HEAP).envs(descriptors::variable_for_keeper());
    command
}

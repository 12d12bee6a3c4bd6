//! The process that parents one tree.
//!
//! A keeper has three threads and no async runtime. The first judges and signals, and never waits
//! for anything that a hung mount could hold. The other two do what might: one writes the log, the
//! other starts the command and measures it.

mod exports;
mod inbox;
mod judge;
mod life;
pub(crate) mod log;
mod meter;
#[cfg_attr(unix, path = "linux.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;
mod peak;
mod progress;
mod sampler;
mod spawn;
mod watch;

use std::{env, error::Error, process, sync::Arc};

pub(crate) use os::start;

use crate::{Label, store::AttemptDir};

/// The word of its command line that makes a process a keeper.
const NAME: &str = "framewarden-keeper";

/// What a keeper is started for.
#[derive(Clone, Copy)]
pub(crate) enum Errand {
    /// To see an attempt through.
    Keep,
    /// To close the log of an attempt whose keeper died.
    Epitaph,
}

impl Errand {
    fn word(self) -> &'static str {
        match self {
            Self::Keep => "keep",
            Self::Epitaph => "epitaph",
        }
    }
}

/// If this process was started as a keeper, does that work and exits. Otherwise returns at once.
///
/// A program that uses a [`Supervisor`](crate::Supervisor) calls this first in `main`, before it
/// opens a file or starts a thread, with the label type that it gives its attempts.
pub fn run_if_asked<L: Label>() {
    let mut args = env::args_os().skip(os::WORDS_BEFORE_NAME);
    if args.next().is_none_or(|name| name != NAME) {
        return;
    }
    let done = match (args.next(), args.next().map(|path| AttemptDir::at(path.into()))) {
        (Some(errand), Some(dir)) if errand == Errand::Keep.word() => keep::<L>(dir),
        (Some(errand), Some(dir)) if errand == Errand::Epitaph.word() => {
            log::append_footer::<L>(&dir)
        }
        _ => Err("only a supervisor starts keepers".into()),
    };
    process::exit(i32::from(done.is_err()));
}

fn keep<L: Label>(dir: AttemptDir) -> Result<(), Box<dyn Error>> {
    let listener = os::become_keeper()?;
    let order = dir.order::<L>().read()?.ok_or("the order is missing")?;
    if dir.started().exists() {
        return Err("the command has already been started".into());
    }
    Ok(life::live(dir, Arc::new(order), listener)?)
}

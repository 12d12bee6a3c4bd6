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
#[cfg_attr(unix, path = "linux/mod.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;
mod peak;
mod progress;
mod sampler;
mod spawn;
mod watch;

use std::{error::Error, process, sync::Arc};

pub(crate) use os::{Cradle, start_epitaph};

use crate::{Label, link::Listener, store::AttemptDir};

/// The word of its command line that makes a process a keeper, and those that may follow it.
const NAME: &str = "framewarden-keeper";
const KEEP: &str = "keep";
const EPITAPH: &str = "epitaph";

/// What a keeper is started for.
enum Errand {
    /// To see an attempt through.
    Keep(AttemptDir, Listener),
    /// To close the log of an attempt whose keeper died.
    Epitaph(AttemptDir),
}

/// If this process was started as a keeper, does that work and exits. Otherwise returns at once.
///
/// A program that uses a [`Supervisor`](crate::Supervisor) calls this first in `main`, before it
/// opens a file or starts a thread, with the label type that it gives its attempts.
pub fn run_if_asked<L: Label>() {
    let done = match os::errand() {
        Ok(None) => return,
        Ok(Some(Errand::Keep(dir, listener))) => keep::<L>(dir, listener),
        Ok(Some(Errand::Epitaph(dir))) => log::append_footer::<L>(&dir),
        Err(error) => Err(error.into()),
    };
    process::exit(i32::from(done.is_err()));
}

fn keep<L: Label>(dir: AttemptDir, listener: Listener) -> Result<(), Box<dyn Error>> {
    let order = dir.order::<L>().read()?.ok_or("the order is missing")?;
    if dir.started().exists() {
        return Err("the command has already been started".into());
    }
    Ok(life::live(dir, Arc::new(order), listener)?)
}

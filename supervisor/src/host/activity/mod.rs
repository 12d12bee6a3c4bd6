//! Whether somebody is using this machine.

#[cfg_attr(unix, path = "linux/mod.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;

use std::time::Duration;

pub use os::desktop_user;

/// What one look found. Its texts are for people.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Activity {
    /// How long ago somebody last used the machine, and how. What was reported once need not be
    /// reported again.
    pub last_use: Option<(Duration, String)>,
    /// Why it may have been in use until now, unseen. A sensor that is new says this once.
    pub unwitnessed: Option<String>,
    /// Why it could be in use now without that showing, and the remedy.
    pub blind: Option<String>,
}

impl Activity {
    /// Keeps the most recent.
    fn note_use(&mut self, ago: Duration, how: String) {
        if self.last_use.as_ref().is_none_or(|(known, _)| ago < *known) {
            self.last_use = Some((ago, how));
        }
    }
}

/// Watches for people, at the machine or connected to it. It never keeps what they type.
#[derive(Default)]
pub struct Sensor(os::Sensor);

impl Sensor {
    /// Call it every few seconds. It may block, and may start a child process and wait for it.
    pub fn look(&mut self) -> Activity {
        self.0.look()
    }
}

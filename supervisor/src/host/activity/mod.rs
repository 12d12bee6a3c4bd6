//! Whether somebody is using this machine.

#[cfg_attr(unix, path = "linux/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod os;

use std::time::Duration;

pub use os::desktop_user;
#[cfg(windows)]
pub use os::helper::{run_helper, stop_helpers};

/// Watches for people, at the machine or connected to it. It never keeps what they type.
#[derive(Default)]
pub struct Sensor(os::Sensor);

impl Sensor {
    /// Call it every few seconds, on a tokio runtime. It waits while the system does not answer.
    pub async fn look(&mut self) -> Activity {
        self.0.look().await
    }
}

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
    /// Records a use, unless a later one is known.
    fn note_use(&mut self, ago: Duration, how: String) {
        if self.last_use.as_ref().is_none_or(|(known, _)| ago < *known) {
            self.last_use = Some((ago, how));
        }
    }
}

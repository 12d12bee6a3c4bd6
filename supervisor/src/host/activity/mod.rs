//! Whether somebody is using this machine.

#[cfg_attr(unix, path = "linux/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod os;
mod reading;

pub use os::desktop_user;
#[cfg(windows)]
pub use os::helper::{run_helper, stop_helpers};
pub use reading::Activity;

/// Watches for people, at the machine or connected to it. It never keeps what they type.
#[derive(Default)]
pub struct Sensor(os::Sensor);

impl Sensor {
    /// Call it every few seconds, on a tokio runtime. It waits while the system does not answer.
    pub async fn look(&mut self) -> Activity {
        self.0.look().await
    }
}

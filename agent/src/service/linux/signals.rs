//! The signals that control a running agent.

use std::{fs, io, os::unix::process::parent_id, process};

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::{platform::StopSignals, service::ServiceSignal};

/// First processes that run one command, and end their container with it. `pause` is a pod's.
const CONTAINER_INITS: [&str; 7] =
    ["catatonit", "docker-init", "dumb-init", "pause", "podman-init", "tini", "tini-static"];

/// Whether this process's exit takes the keepers and the frames with it.
fn ends_its_container() -> bool {
    let is_init = |name: String| CONTAINER_INITS.contains(&name.trim_end());
    // A parent outside the pid namespace shows as 0.
    process::id() == 1 || parent_id() <= 1 && fs::read_to_string("/proc/1/comm").is_ok_and(is_init)
}

/// The signals are caught from the moment that this is made.
pub(crate) struct ServiceSignals {
    stop: StopSignals,
    hangup: Signal,
}

impl ServiceSignals {
    pub(crate) fn catch() -> io::Result<Self> {
        Ok(Self {
            stop: StopSignals::catch_except_hangup()?,
            hangup: signal(SignalKind::hangup())?,
        })
    }

    pub(crate) async fn next(&mut self) -> ServiceSignal {
        tokio::select! {
            () = self.stop.next() => {
                if ends_its_container() { ServiceSignal::ContainerStop } else { ServiceSignal::Stop }
            }
            _ = self.hangup.recv() => ServiceSignal::Reload,
        }
    }
}

//! Input devices show who is at the machine, and logind who is connected to it.

mod input;
mod logind;

use std::{
    collections::HashSet,
    fs, mem,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use input::Devices;
pub use logind::desktop_user;
use logind::{Logind, Presence, Session};
use procfs::{FromRead, process::Stat};
use zbus::fdo;

use super::Activity;
use crate::{Lane, kernel_file::KernelFile};

static DEVICES: Lane = Lane::new(1);
/// The major device number of `/dev/pts/*`.
const PTS_MAJOR: i32 = 136;
/// From sshd's session leader down to the login shell.
const SHELL_DEPTH: usize = 2;

#[derive(Default)]
pub(super) struct Sensor {
    logind: Logind,
    watcher: Watcher,
}

impl Sensor {
    pub(super) async fn look(&mut self) -> Activity {
        let sessions = self.logind.sessions().await;
        let mut watcher = mem::take(&mut self.watcher);
        let look = DEVICES.run(move || {
            let activity = watcher.look(sessions);
            (watcher, activity)
        });
        let (watcher, activity) = look.await;
        self.watcher = watcher;
        activity
    }
}

/// The part of a look that reads devices and `/proc`, and so may block.
#[derive(Default)]
struct Watcher {
    devices: Devices,
    /// The ids of the sessions, from when logind last answered.
    known: Option<HashSet<String>>,
}

impl Watcher {
    fn look(&mut self, sessions: fdo::Result<Vec<Session>>) -> Activity {
        let mut activity = Activity::default();
        self.devices.look(&mut activity);
        match sessions {
            Ok(sessions) => {
                sessions.iter().for_each(|session| self.look_at(session, &mut activity));
                self.known = Some(sessions.into_iter().map(|session| session.id).collect());
            }
            Err(why) => {
                activity.blind =
                    Some(format!("logind, which must be running, gives no sessions: {why}"));
            }
        }
        activity
    }

    fn look_at(&self, session: &Session, activity: &mut Activity) {
        let ago = |at: SystemTime| at.elapsed().unwrap_or_default();
        let Session { id, user, .. } = session;
        match &session.presence {
            Presence::Away => {}
            Presence::Active => {
                activity.note_use(Duration::ZERO, format!("{user}'s desktop does not report idle"));
            }
            Presence::IdleSince(at) => {
                activity.note_use(ago(*at), format!("{user} used a desktop"))
            }
            Presence::Local => match &self.known {
                None => {
                    activity.unwitnessed =
                        Some(format!("{user} was logged in before the watch began"))
                }
                Some(known) if known.contains(id) => {}
                Some(_) => activity.note_use(Duration::ZERO, format!("{user} logged in")),
            },
            Presence::Terminal { tty, leader } => {
                let others =
                    leader.map(|pid| terminals_below(pid, SHELL_DEPTH)).unwrap_or_default();
                for terminal in tty.iter().chain(&others) {
                    // Input moves a terminal's access time, in steps of 8 s, and output does not.
                    if let Ok(at) = fs::metadata(terminal).and_then(|found| found.accessed()) {
                        activity
                            .note_use(ago(at), format!("{user} typed on {}", terminal.display()));
                    }
                }
            }
        }
    }
}

/// sshd opens its session before it has a terminal, so logind may never hear of that.
fn terminals_below(pid: u32, depth: usize) -> Vec<PathBuf> {
    let device = Stat::from_file(format!("/proc/{pid}/stat")).ok().map(|stat| stat.tty_nr());
    if let Some((PTS_MAJOR, number)) = device {
        return vec![format!("/dev/pts/{number}").into()];
    }
    let Some(depth) = depth.checked_sub(1) else { return Vec::new() };
    let children = KernelFile::read(format!("/proc/{pid}/task/{pid}/children"));
    let children = children.iter().flat_map(KernelFile::words).filter_map(|pid| pid.parse().ok());
    children.flat_map(|child| terminals_below(child, depth)).collect()
}

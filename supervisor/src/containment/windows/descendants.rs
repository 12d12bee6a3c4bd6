//! Containment without a job. Windows gives an orphan no new parent, so the tree is whatever
//! descends from a process that was seen in it, or has its marker in the environment.

use std::{
    collections::HashSet,
    env, io,
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use super::{
    commit::CommitWatch,
    members::{Members, SharedMembers},
};
use crate::{
    Limits,
    containment::{Enclosure, MARKER, OomWatch, ReapedUsage},
    process::{self, Process},
    win32::{self, process::Handle},
};

/// `taskkill` asks WMI, which can hang. What it leaves is terminated directly.
const TASKKILL_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct Descendants {
    marker: String,
    members: SharedMembers,
    /// The processes that were there before the tree. The keeper and its console have the marker too.
    preexisting: HashSet<(u32, u32)>,
}

impl Descendants {
    pub(super) fn new(marker: String) -> Self {
        Self {
            marker,
            members: SharedMembers::default(),
            preexisting: win32::process::all().into_iter().collect(),
        }
    }

    /// By its marker too, since its parent may have come and gone between two looks.
    fn belongs(&self, process: &Process, known: &Members) -> bool {
        // An older process is the child of an earlier owner of the member's id.
        known
            .find(process.parent)
            .is_some_and(|parent| parent.id.start_ticks <= process.id.start_ticks)
            || process.variable(MARKER).as_ref() == Some(&self.marker)
    }
}

impl Enclosure for Descendants {
    fn admit(&self, process: Process) -> io::Result<()> {
        self.members.lock().add_leader(process);
        Ok(())
    }

    fn members(&self) -> Vec<Process> {
        let mut known = self.members.lock();
        // In this order, so that a process cannot start another and end between the two.
        let ended = known.ended();
        let newer =
            win32::process::all().into_iter().filter(|entry| !self.preexisting.contains(entry));
        let mut unknown: Vec<_> = newer
            .filter(|(pid, _)| known.find(*pid).is_none())
            .filter_map(|(pid, _)| Process::read(pid))
            .collect();
        process::sort_oldest_first(&mut unknown);
        for process in unknown {
            if self.belongs(&process, &known) {
                known.add(process);
            }
        }
        known.refresh(&ended)
    }

    fn watch_oom(&self, _limits: &Limits, _oom_score_adj: i32) -> Box<dyn OomWatch> {
        Box::new(CommitWatch::default())
    }

    fn reaped_usage(&self) -> ReapedUsage {
        self.members.lock().reaped_usage
    }

    fn ask_to_stop(&self, _members: &[Process]) {
        self.members.lock().send_break();
    }

    fn kill(&self) {
        // Holding these keeps their ids from being reused until `taskkill` is done.
        let members = self.members();
        if !members.is_empty() {
            let _ = taskkill(&members);
        }
    }
}

/// Never with `/T`, which also kills any orphan whose dead parent had a member's id.
fn taskkill(members: &[Process]) -> io::Result<()> {
    let system = env::var_os("SystemRoot").unwrap_or_else(|| r"C:\Windows".into());
    let mut command = Command::new(Path::new(&system).join(r"System32\taskkill.exe"));
    let ids = members.iter().flat_map(|member| ["/PID".into(), member.id.pid.to_string()]);
    command.arg("/F").args(ids);
    let mut child = command
        .env_remove(MARKER)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    if Handle::of_child(&child)?.ends_within(TASKKILL_TIMEOUT) { Ok(()) } else { child.kill() }
}

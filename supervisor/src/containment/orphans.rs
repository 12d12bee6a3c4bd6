//! Finding and killing trees that no keeper holds any more.

use std::{collections::HashSet, thread, time::Duration};

use super::{Enclosure, MARKER, Placement};
use crate::{
    Lane, ProcessUsage,
    blocking::blocking,
    process::{self, Process, ProcessId},
    temp_dir::{TEMP_DISK, TempDir},
};

/// The kernel's short name for a keeper, on Linux.
pub(crate) const KEEPER_PROCESS_NAME: &str = "fw-keeper";
/// And for one whose tree has ended and left shared daemons.
pub(crate) const DAEMONS_PROCESS_NAME: &str = "fw-daemons";
const MIN_ROUND_INTERVAL: Duration = Duration::from_millis(5);
const MAX_ROUND_INTERVAL: Duration = Duration::from_secs(2);
const STUCK_KEEPER_INTERVAL: Duration = Duration::from_secs(1);
/// The interval before the search that confirms an empty one.
const RESCAN_DELAY: Duration = Duration::from_millis(20);

/// For calls to Docker or Podman.
pub(crate) static ENGINE: Lane = Lane::new(8);

/// What is left of one or more attempts.
pub(crate) struct Orphans {
    is_ours: Box<dyn Fn(&str) -> bool + Send>,
    placements: Vec<Placement>,
    enclosures: Vec<Box<dyn Enclosure>>,
    /// The session that the command began.
    session: Option<u32>,
    /// Processes that are ours whatever their environment says, or if it can no longer be read.
    known: HashSet<ProcessId>,
}

impl Orphans {
    /// The processes in `placements`, and those whose [`MARKER`] `is_ours` accepts.
    pub(crate) fn new(
        placements: Vec<Placement>,
        is_ours: impl Fn(&str) -> bool + Send + 'static,
    ) -> Self {
        Self {
            is_ours: Box::new(is_ours),
            enclosures: placements.iter().filter_map(Placement::find_enclosure).collect(),
            placements,
            session: None,
            known: HashSet::new(),
        }
    }

    /// Also the command's first process, and its session.
    pub(crate) fn with_leader(mut self, leader: Option<ProcessId>) -> Self {
        self.known.extend(leader);
        self.session = leader.map(|leader| leader.pid);
        self
    }

    /// Kills in rounds until nothing is found, then releases the placements.
    pub(crate) async fn remove(self, on_found: impl FnMut(Vec<ProcessUsage>)) {
        self.kill_all(on_found).await.release().await;
    }

    pub(crate) async fn kill_all(mut self, mut on_found: impl FnMut(Vec<ProcessUsage>)) -> Self {
        let mut interval = MIN_ROUND_INTERVAL;
        let mut was_empty = false;
        loop {
            let round = blocking(move || {
                let could_look = can_read_processes();
                let found = process::describe(&self.kill());
                (self, found, could_look && can_read_processes())
            });
            let (orphans, mut found, is_conclusive) = round.await;
            // A keeper that a hung disk keeps from dying can run nothing more, and holds nothing.
            found.retain(|process| {
                interval < STUCK_KEEPER_INTERVAL || process.name != KEEPER_PROCESS_NAME
            });
            self = orphans;
            if !found.is_empty() || !is_conclusive {
                was_empty = false;
                on_found(found);
                tokio::time::sleep(interval).await;
                interval = (interval * 2).min(MAX_ROUND_INTERVAL);
            } else if was_empty || !self.enclosures.is_empty() {
                break;
            } else {
                // Without an enclosure one search proves nothing: a marker cannot be read in the
                // middle of `exec`, and a listing misses a process that has just been forked.
                was_empty = true;
                tokio::time::sleep(RESCAN_DELAY).await;
            }
        }
        self
    }

    /// Waits only for the enclosures. An engine or a temporary directory may hang.
    pub(crate) async fn release(self) {
        for placement in self.placements {
            placement.temp_dir().into_iter().for_each(remove_when_free);
            let copy = placement.clone();
            let is_removed = blocking(move || copy.remove_enclosure()).await.is_ok();
            if !is_removed || placement.engine.is_some() {
                tokio::spawn(ENGINE.run(move || release_or_retry(placement)));
            }
        }
    }

    /// Kills what can be found, and returns it.
    ///
    /// Whatever is known without reading other programs' environments dies first, since one that
    /// hangs on a share delays that reading.
    pub(crate) fn kill(&mut self) -> Vec<Process> {
        let mut all = Process::all();
        all.retain(|process| !process.is_zombie() && process.id.pid != std::process::id());
        let (keepers, others): (Vec<_>, Vec<_>) = all.iter().cloned().partition(may_be_keeper);

        // Keepers come first, so that none is left to take the kill for the command's own exit.
        self.add_marked(&keepers);
        self.kill_known(&all);
        let mut members = Vec::new();
        for enclosure in &self.enclosures {
            members.extend(enclosure.members());
            enclosure.kill();
        }
        self.known.extend(members.iter().map(|member| member.id));

        self.add_marked(&others);
        let mut found = self.kill_known(&all);
        members.retain(|member| found.iter().all(|other| other.id != member.id));
        found.extend(members);
        self.known.extend(found.iter().map(|process| process.id));
        found
    }

    fn add_marked(&mut self, processes: &[Process]) {
        let markers = process::read_variable(processes, MARKER);
        let ours = markers.into_iter().filter(|(_, marker)| (self.is_ours)(marker));
        self.known.extend(ours.map(|(id, _)| id));
    }

    /// Kills the known processes, the command's session, and all that descends from either.
    fn kill_known(&self, all: &[Process]) -> Vec<Process> {
        let is_known = |process: &Process| self.known.contains(&process.id);
        let is_in_session =
            |process: &Process| self.session.is_some() && process.session() == self.session;
        // The session's number may have been reused. A known process in it shows that it has not.
        let is_session_ours = all.iter().any(|process| is_known(process) && is_in_session(process));
        let found = process::with_descendants(all.to_vec(), |process| {
            is_known(process) || is_session_ours && is_in_session(process)
        });
        found.iter().for_each(Process::kill);
        found
    }
}

fn release_or_retry(placement: Placement) {
    if let Err(error) = placement.release() {
        tracing::warn!("{error}; trying again, for some minutes and at the next start");
        let _ = thread::Builder::new().spawn(move || placement.keep_releasing());
    }
}

/// The markers of the keepers that are alive.
pub(crate) fn markers_with_keeper() -> HashSet<String> {
    markers_of(may_be_keeper)
}

/// The markers of those among them that only keep shared daemons. Windows does not tell them apart.
pub(crate) fn markers_with_daemons() -> HashSet<String> {
    markers_of(|process| process.name() == DAEMONS_PROCESS_NAME)
}

fn markers_of(is_wanted: impl Fn(&Process) -> bool) -> HashSet<String> {
    let mut all = Process::all();
    all.retain(|process| is_wanted(process) && !process.is_zombie());
    process::read_variable(&all, MARKER).into_iter().map(|(_, marker)| marker).collect()
}

/// Removes a directory in the background, unless its keeper still will. The next start tries again.
pub(crate) fn remove_when_free(dir: TempDir) {
    tokio::spawn(TEMP_DISK.run(move || remove_if_free(&dir)));
}

pub(crate) fn remove_if_free(dir: &TempDir) {
    while dir.outer().symlink_metadata().is_ok() && !markers_with_keeper().contains(dir.owner()) {
        match dir.remove() {
            Err(error) if error.is_lack_of_descriptors() => thread::sleep(MAX_ROUND_INTERVAL),
            Err(error) => return tracing::warn!("{error}"),
            Ok(()) => return,
        }
    }
}

/// Without a free descriptor, every search finds nothing. A listing takes two.
fn can_read_processes() -> bool {
    let listing = cfg!(unix).then(|| std::fs::read_dir("/proc"));
    listing.as_ref().is_none_or(Result::is_ok) && Process::read(std::process::id()).is_some()
}

/// On Windows a keeper has the name of its executable, which may be any.
fn may_be_keeper(process: &Process) -> bool {
    cfg!(windows) || process.name() == KEEPER_PROCESS_NAME || process.name() == DAEMONS_PROCESS_NAME
}

#[cfg(all(test, unix))]
mod tests {
    use std::{
        os::unix::process::ExitStatusExt,
        process::Command,
        sync::atomic::{AtomicU32, Ordering::Relaxed},
    };

    use super::*;

    #[test]
    fn a_process_that_the_first_search_misses_is_killed_by_the_second() {
        let marker = format!("test-{:x}", fastrand::u64(..));
        let mut child = Command::new("sleep").arg("600").env(MARKER, &marker).spawn().unwrap();
        let process = Process::read(child.id()).unwrap();
        while process.variable(MARKER).is_none() {
            std::thread::yield_now();
        }

        // At first its marker does not match, as if it were in the middle of `exec`.
        let looks = AtomicU32::new(0);
        let is_ours = move |found: &str| found == marker && looks.fetch_add(1, Relaxed) > 0;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        runtime.block_on(Orphans::new(Vec::new(), is_ours).remove(drop));

        process.id.signal(rustix::process::Signal::TERM);
        assert_eq!(child.wait().unwrap().signal(), Some(9));
    }
}

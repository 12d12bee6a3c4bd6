//! Which processes belong to a tree. Its enclosure says, but for two kinds: a shared daemon is let
//! go, and a process that has moved to another cgroup is brought back.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use super::spawn;
use crate::{
    containment::Enclosure,
    process::{self, Process, ProcessId},
};

/// Shared by the keeper's first thread and the sampler, so whichever lists first spares a daemon.
pub(super) struct Members {
    enclosure: Arc<dyn Enclosure>,
    daemon_names: Vec<String>,
    note: Box<dyn Fn(String) + Send + Sync>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The prolog's or the command's first process, which is no daemon whatever its name.
    leader: Option<u32>,
    daemons: HashSet<ProcessId>,
    /// Only a cgroup can be left. Any other enclosure must then not be killed as a whole.
    is_daemon_contained: bool,
}

impl Members {
    pub(super) fn new(
        enclosure: Arc<dyn Enclosure>,
        daemon_names: Vec<String>,
        note: impl Fn(String) + Send + Sync + 'static,
    ) -> Self {
        Self { enclosure, daemon_names, note: Box::new(note), state: Mutex::default() }
    }

    pub(super) fn enclosure(&self) -> &dyn Enclosure {
        &*self.enclosure
    }

    /// `None` while it is being spawned. No new daemon is let go meanwhile.
    pub(super) fn set_leader(&self, pid: Option<u32>) {
        self.state().leader = pid;
    }

    /// Those in the enclosure, parents first.
    pub(super) fn list(&self) -> Vec<Process> {
        self.without_daemons(self.enclosure.members())
    }

    /// Those outside it too. This costs more.
    pub(super) fn list_all(&self) -> Vec<Process> {
        self.without_daemons(self.with_daemons())
    }

    /// Once the tree is empty, these are its daemons and whatever they have started.
    pub(super) fn with_daemons(&self) -> Vec<Process> {
        let mut all = self.enclosure.members();
        all.extend(self.enclosure.strays(&all));
        all
    }

    pub(super) fn has_spared_a_daemon(&self) -> bool {
        !self.state().daemons.is_empty()
    }

    /// Kills what has been listed, and whatever else the enclosure can reach without harm to a daemon.
    pub(super) fn kill(&self, listed: &[Process]) {
        if self.state().is_daemon_contained {
            listed.iter().for_each(Process::kill);
        } else {
            self.enclosure.kill();
        }
    }

    /// Outside its cgroup a process would have no limit, show no memory, and run through a pause.
    pub(super) fn bring_back_strays(&self) {
        let mut all = self.enclosure.members();
        let strays = self.enclosure.strays(&all);
        if strays.is_empty() {
            return;
        }
        all.extend(strays.iter().cloned());
        let members = self.without_daemons(all);
        for stray in strays.iter().filter(|stray| members.iter().any(|own| own.id == stray.id)) {
            if self.enclosure.bring_back(stray) {
                let name = stray.name();
                (self.note)(format!("{name} had left the frame's cgroup, and was moved back"));
            }
        }
    }

    fn without_daemons(&self, mut found: Vec<Process>) -> Vec<Process> {
        let mut state = self.state();
        let is_daemon = |process: &Process| {
            let may_be = state.leader.is_some_and(|leader| leader != process.id.pid);
            state.daemons.contains(&process.id)
                || may_be && self.daemon_names.iter().any(|name| process.is_named(name))
        };
        if !found.iter().any(is_daemon) {
            return found;
        }
        for daemon in process::with_descendants(found.clone(), is_daemon) {
            if state.daemons.insert(daemon.id) {
                state.is_daemon_contained |= !self.enclosure.let_go(&daemon);
                daemon.set_oom_score_adj(spawn::usual_oom_score_adj());
            }
        }
        found.retain(|process| !state.daemons.contains(&process.id));
        found
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

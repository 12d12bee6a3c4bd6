//! Finding a tree that no keeper holds any more.

use std::{sync::Arc, time::Duration};

use super::Container;
use crate::{
    ProcessUsage,
    attempt::blocking,
    process::{self, Process, ProcessId},
};

/// The variable that names its attempt in a keeper and in every process below it.
pub(crate) const MARKER: &str = "FRAMEWARDEN_ATTEMPT";

/// The remains of one or more attempts.
pub(crate) struct Strays {
    /// Picks values of [`MARKER`].
    pub(crate) is_ours: Box<dyn Fn(&str) -> bool + Send + Sync>,
    pub(crate) leader: Option<ProcessId>,
    pub(crate) containers: Vec<Box<dyn Container>>,
}

impl Strays {
    /// Kills in rounds until nothing is found, then removes the containers.
    pub(crate) async fn empty(self: Arc<Self>, mut on_found: impl FnMut(Vec<ProcessUsage>)) {
        let mut pause = Duration::from_millis(5);
        loop {
            let strays = self.clone();
            let found = blocking(move || process::describe(&strays.kill())).await;
            if found.is_empty() {
                break;
            }
            on_found(found);
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(2));
        }
        if let Err(error) =
            blocking(move || self.containers.iter().try_for_each(|container| container.remove()))
                .await
        {
            tracing::warn!("{error}; the next start will try again");
        }
    }

    /// Kills what can be found, and returns it.
    pub(crate) fn kill(&self) -> Vec<Process> {
        let mut found = self.search();
        // Keepers come first, so that none is left to take the kill for the command's own exit.
        found.iter().for_each(Process::kill);
        for container in &self.containers {
            let unmarked = |member: &Process| found.iter().all(|other| other.id != member.id);
            let members: Vec<_> = container.members().into_iter().filter(unmarked).collect();
            found.extend(members);
            container.kill();
        }
        found
    }

    fn search(&self) -> Vec<Process> {
        let mut all = Process::all();
        all.retain(|process| !process.is_zombie() && process.id.pid != std::process::id());
        let is_marked = |process: &&Process| {
            Some(process.id) == self.leader
                || process.variable(MARKER).is_some_and(|value| (self.is_ours)(&value))
        };
        let marked: Vec<_> = all.iter().filter(is_marked).map(|p| (p.id, p.session())).collect();
        // The number may since have gone to a stranger's session; a marked member shows it has not.
        let session = self.leader.map(|leader| leader.pid);
        let session =
            session.filter(|ours| marked.iter().any(|(_, theirs)| *theirs == Some(*ours)));
        process::with_descendants(all, |process| {
            session.is_some() && process.session() == session
                || marked.iter().any(|(id, _)| *id == process.id)
        })
    }
}

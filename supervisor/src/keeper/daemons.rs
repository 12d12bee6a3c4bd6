//! The shared daemons that a tree has left. Their keeper stays their parent until they are stopped.

use std::{fs, sync::Arc};

use super::{machine::Daemons, members::Members, spawn};
use crate::{process::Process, store::AttemptDir};

pub(super) struct SharedDaemons(Arc<Members>);

impl SharedDaemons {
    /// Those that remain of a tree that is empty.
    pub(super) fn left_by(members: Arc<Members>) -> Option<Self> {
        let remain = members.has_spared_a_daemon() && !members.with_daemons().is_empty();
        #[cfg(unix)]
        if remain {
            // So a supervisor's sweep spares them, even after it has forgotten the attempt.
            let name = std::ffi::CString::new(crate::containment::DAEMONS_PROCESS_NAME);
            let _ = name.map(|name| nix::sys::prctl::set_name(&name));
        }
        remain.then_some(Self(members))
    }

    pub(super) fn describe(&self) -> Option<String> {
        let first = self.0.with_daemons().into_iter().next()?;
        let (name, pid) = (first.name(), first.id.pid);
        Some(format!("{name} (pid {pid}) is a shared daemon, and stays while other frames run"))
    }

    pub(super) fn check(&self, own: &AttemptDir) -> Daemons {
        spawn::reap(None);
        let daemons = self.0.with_daemons();
        if daemons.is_empty() {
            self.0.enclosure().close();
            Daemons::Gone
        } else if is_another_running(own) || serve_another_tree(&daemons) {
            Daemons::Wanted
        } else {
            Daemons::Unwanted
        }
    }

    pub(super) fn stop(&self, force: bool) {
        let daemons = self.0.with_daemons();
        if force {
            daemons.iter().for_each(Process::kill);
        } else {
            self.0.enclosure().ask_to_stop(&daemons);
        }
    }
}

fn is_another_running(own: &AttemptDir) -> bool {
    let entries = own.path().parent().into_iter().flat_map(fs::read_dir).flatten().flatten();
    let mut attempts = entries.map(|entry| AttemptDir::at(entry.path()));
    attempts.any(|dir| dir.launch_record::<()>().exists() && !dir.outcome().exists())
}

/// That may be another supervisor's.
#[cfg(unix)]
fn serve_another_tree(daemons: &[Process]) -> bool {
    super::clients::Connections::of(daemons).is_some_and(|found| found.serve_another_tree())
}

#[cfg(windows)]
fn serve_another_tree(_daemons: &[Process]) -> bool {
    false
}

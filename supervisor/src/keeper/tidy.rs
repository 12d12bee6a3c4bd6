//! What is seen to between a tree's last process and its log's footer.

use super::{
    daemons::SharedDaemons,
    inbox::{Input, Mailbox},
    machine::Event,
    worker::Worker,
};
use crate::{
    Ending, Exit, SharedMemory,
    shared_memory::{self, Listing},
    store::{AttemptDir, LaunchRecord},
};

/// What is known of a tree that has run.
pub(super) struct Remains {
    /// The host's shared memory before the tree began, if the tree shared it.
    pub(super) shared_memory: Option<Listing>,
    pub(super) daemons: Option<SharedDaemons>,
}

impl Remains {
    /// The worker posts [`Event::Tidied`], since this can be slow, or hang with a disk.
    #[cfg_attr(windows, expect(unused_variables, reason = "only Linux has notices"))]
    pub(super) fn tidy<M>(
        &self,
        record: &LaunchRecord<M>,
        dir: &AttemptDir,
        ending: Ending,
        worker: &Worker,
        mailbox: Mailbox,
    ) {
        let LaunchRecord { spec, placement, .. } = record;
        // A shared daemon may have made it, before it was let go.
        let may_remove = self.daemons.is_none() || ending.is_memory_kill();
        let before = self.shared_memory.as_ref().filter(|_| may_remove);
        let additions = before.and_then(|before| before.additions(spec, placement));
        let has_failed = matches!(ending, Ending::Exited(exit) if exit != Exit::Code(0));
        let temp_dir = placement.temp_dir().filter(|_| has_failed);
        let private = (spec.shared_memory == SharedMemory::Private).then(|| spec.clone());
        #[cfg(unix)]
        let dir = dir.clone();
        #[cfg(windows)]
        let spec = spec.clone();
        worker.run(move || {
            // The tree may have left a junction to what only the keeper can read.
            #[cfg(windows)]
            let lowered = spec.lower_thread();
            #[cfg(windows)]
            let temp_dir = temp_dir.filter(|_| lowered.is_ok());
            let note = |note| mailbox.post(Input::Event(Event::Note(note)));
            additions.into_iter().for_each(|additions| additions.remove(&ending, note));
            private.as_ref().and_then(shared_memory::describe_private).map(note);
            #[cfg(unix)]
            super::clients::notices(&dir).into_iter().for_each(note);
            let reports = temp_dir.map(|dir| dir.crash_reports()).unwrap_or_default();
            mailbox.post(Input::Event(Event::Tidied(reports)));
        });
    }
}

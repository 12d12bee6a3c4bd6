//! Whether the state directory can record a launch.

use std::sync::Arc;

use async_trait::async_trait;
use framewarden_supervisor::Supervisor;

use super::check::{CHECKS, Check, Verdict};
use crate::{Purpose, model::HoldKind};

pub(crate) struct StateDisk(pub(super) Arc<Supervisor<Purpose>>);

#[async_trait]
impl Check for StateDisk {
    const KIND: HoldKind = HoldKind::StateDisk;
    const SUBJECT: &'static str = "the state directory";

    async fn run(&self) -> Verdict {
        let supervisor = self.0.clone();
        match CHECKS.run(move || supervisor.probe_state_dir()).await {
            Ok(()) => Verdict::Pass,
            Err(error) => {
                let remedy = if error.is_lack_of_descriptors() {
                    "raise LimitNOFILE, `ulimit -n` or fs.file-max"
                } else {
                    "make room on that disk, or mend it"
                };
                Verdict::Fail(format!("no launch can be recorded: {error}; {remedy}"))
            }
        }
    }
}

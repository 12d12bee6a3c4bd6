//! Which frames a wrangler asks about.

use crate::{Attempt, Launch, Record};

/// An empty or zero field lets every frame through.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// In epoch milliseconds.
    pub since: i64,
    /// Parts of the names, which are long.
    pub job: String,
    pub layer: String,
    pub user: String,
    pub only_failed: bool,
}

impl Filter {
    pub fn matches_frame(&self, frame: &Attempt) -> bool {
        let Launch { job_name, layer_name, user_name, .. } = &*frame.launch;
        match frame.outcome() {
            Some(outcome) => self.matches(&Record::new("", &frame.launch, outcome)),
            None => !self.only_failed && self.matches_names(job_name, layer_name, user_name),
        }
    }

    pub fn matches(&self, record: &Record<'_>) -> bool {
        record.ended >= self.since
            && !(self.only_failed && record.exit_status == 0)
            && self.matches_names(record.job_name, record.layer_name, record.user_name)
    }

    fn matches_names(&self, job: &str, layer: &str, user: &str) -> bool {
        job.contains(&self.job)
            && layer.contains(&self.layer)
            && (self.user.is_empty() || user == self.user)
    }
}

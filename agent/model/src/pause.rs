//! Why a frame is paused.

use std::time::Duration;

use framewarden_supervisor::{Pause, Paused, Stage};

use crate::Attempt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PauseCause {
    UserRequest,
    DesktopInUse,
}

impl PauseCause {
    /// The name in logs and JSON, and in running keepers, so none may change.
    pub fn name(self) -> &'static str {
        match self {
            Self::UserRequest => "user_request",
            Self::DesktopInUse => "desktop_in_use",
        }
    }

    pub fn pause(self, by: &str, evidence: String, limit: Option<Duration>) -> Pause {
        Pause { cause: self.name().into(), by: by.into(), evidence, limit }
    }
}

impl Attempt {
    pub fn paused(&self) -> Option<&Paused> {
        self.status().filter(|status| status.stage == Stage::Running)?.paused.as_ref()
    }

    pub fn paused_for(&self, cause: PauseCause) -> Option<&Paused> {
        self.paused().filter(|paused| paused.pause.cause == cause.name())
    }

    /// Whether its command has started, and is neither paused nor ending.
    pub fn is_at_work(&self) -> bool {
        let is_running = self.status().is_some_and(|status| status.stage == Stage::Running);
        is_running && self.paused().is_none() && !self.has_exited()
    }

    pub fn has_exited(&self) -> bool {
        self.status().is_some_and(|status| status.has_exited)
    }
}

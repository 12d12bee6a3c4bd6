//! What the stub stores of a job. This is a released format: names stay, and new fields have defaults.

use std::time::SystemTime;

use framewarden_proto::v1::{self, submit_job_response::Event};
use serde::{Deserialize, Serialize};

use super::{
    outputs::Outputs,
    queue::Learned,
    task::{Judgement, Task},
};
use crate::{model::Resources, net::Address};

/// One line of a job's file.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Record {
    /// The first.
    Submitted {
        job: Box<v1::Job>,
        is_detached: bool,
        at: SystemTime,
    },
    /// What its notes said. No frame is booked before this.
    Begun {
        skip: String,
        log_name: String,
        learned: Box<Learned>,
        doubtful: Vec<i32>,
    },
    /// Stored before the launch. A later one of the same task means that this never started.
    Booked(Box<Booked>),
    /// Stored before the agent is told that it may forget the attempt.
    Judged {
        sequence: u64,
        judged: Box<Judgement>,
    },
    GivenUp {
        sequence: u64,
        frames: String,
        told: v1::FramesGivenUp,
    },
    Cancelled,
    /// The last, which is all that is read of a job that has ended.
    Ended(Box<Ended>),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Booked {
    pub(super) key: String,
    pub(super) task: Task,
    pub(super) host: Address,
    pub(super) needs: Resources,
    pub(super) outputs: Option<Outputs>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Ended {
    pub(super) summary: v1::JobSummary,
    pub(super) ending: v1::JobEnded,
    pub(super) sequence: u64,
    pub(super) at: SystemTime,
}

impl Record {
    /// What the job's followers were told of it, with its number.
    pub(super) fn told(&self) -> Option<(u64, Event)> {
        match self {
            Self::Judged { sequence, judged } => {
                Some((*sequence, Event::AttemptEnded(judged.told.clone())))
            }
            Self::GivenUp { sequence, told, .. } => {
                Some((*sequence, Event::FramesGivenUp(told.clone())))
            }
            _ => None,
        }
    }
}

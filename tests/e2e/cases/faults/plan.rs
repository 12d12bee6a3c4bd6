//! What each frame does and has done to it, as the seed decides.

use crate::{
    cases::{OVERBOARD, TIMED_OUT},
    hog,
};

const PREFIX: &str = "frame-no-";
/// A quarter of what the hog takes.
const HOGS_RESERVATION_MIB: i64 = 16;

/// A scheduler's message, and the status and cause that it must lead to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Reason {
    pub(super) message: &'static str,
    pub(super) status: i32,
    pub(super) cause: &'static str,
}

pub(super) const MEMORY: Reason =
    Reason { message: OVERBOARD, status: 33, cause: "frame_overboard" };
const REASONS: [Reason; 4] = [
    MEMORY,
    Reason { message: TIMED_OUT, status: 1, cause: "frame_timed_out" },
    Reason { message: "no longer wanted", status: 1, cause: "user_request" },
    Reason { message: "kill-before-reset: x", status: 286, cause: "booking_withdrawn" },
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Behaviour {
    Exits(i32),
    Crashes,
    /// Until SIGTERM, on which it exits 0.
    Sleeps,
    IgnoresTerm,
    OutgrowsItsLimit,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Kills {
    pub(super) first: Reason,
    pub(super) second: Reason,
    /// Otherwise they race the start of the command.
    pub(super) wait_for_command: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Plan {
    pub(super) behaviour: Behaviour,
    pub(super) kills: Option<Kills>,
    /// It has the ids of the frame before it in its slot, whose report may be unacknowledged.
    pub(super) is_retry: bool,
    /// It is launched, watched and acknowledged through `framewarden.v1`.
    pub(super) is_typed: bool,
    /// It is paused once its command runs.
    pub(super) pauses: bool,
}

impl Plan {
    /// It runs until it is killed for memory.
    pub(super) const VICTIM: Self = Self {
        behaviour: Behaviour::Sleeps,
        kills: Some(Kills { first: MEMORY, second: REASONS[1], wait_for_command: true }),
        is_retry: false,
        is_typed: false,
        pauses: false,
    };

    pub(super) fn draw(mut rng: fastrand::Rng) -> Self {
        let mut reasons = REASONS;
        rng.shuffle(&mut reasons);
        let kills =
            Kills { first: reasons[0], second: reasons[1], wait_for_command: rng.u8(..4) > 0 };
        let exits = Behaviour::Exits(rng.choice([0, 0, 1, 7, 255]).unwrap());
        let (behaviour, kills) = match rng.u8(..40) {
            0..15 => (exits, None),
            15..19 => (exits, Some(kills)),
            19..21 => (Behaviour::Crashes, None),
            21..36 => (Behaviour::Sleeps, Some(kills)),
            36..39 => (Behaviour::IgnoresTerm, Some(kills)),
            _ => (Behaviour::OutgrowsItsLimit, None),
        };
        let is_retry = rng.u8(..4) == 0;
        Self {
            behaviour,
            kills,
            is_retry,
            is_typed: !is_retry && rng.u8(..3) == 0,
            pauses: rng.u8(..4) == 0,
        }
    }

    /// Each run leaves a daemon, and a line with the pids of its shell and of that.
    pub(super) fn command(&self, name: &str) -> String {
        let (trap, work) = match self.behaviour {
            Behaviour::Exits(code) => ("-".into(), format!("exit {code}")),
            Behaviour::Crashes => ("-".into(), "ulimit -c 0; kill -SEGV $$".into()),
            Behaviour::Sleeps => (format!(": > marks/{name}.term; exit 0"), "sleep 600".into()),
            Behaviour::IgnoresTerm => (String::new(), "sleep 600".into()),
            Behaviour::OutgrowsItsLimit => ("-".into(), hog::hold(64, 600.0)),
        };
        let start = format!("setsid sleep 600 & echo $$ $! >> marks/{name}.ran");
        format!("trap '{trap}' TERM; {start}; echo output of $((6 * 7)); {work}")
    }

    pub(super) fn reserved_mib(&self) -> i64 {
        if self.behaviour == Behaviour::OutgrowsItsLimit { HOGS_RESERVATION_MIB } else { 512 }
    }
}

/// What every command prints. It is computed, because the log's header quotes the command.
pub(super) const OUTPUT: &str = "output of 42";

pub(super) fn name_of(number: usize) -> String {
    format!("{PREFIX}{number}")
}

/// `usage` sums up only so many layers at once, so it is asked job by job.
pub(super) const FRAMES_PER_JOB: usize = 4000;

pub(super) fn job_of(number: usize) -> String {
    format!("job-{:04}", number / FRAMES_PER_JOB)
}

/// The number in the first frame's name that `text` has.
pub(super) fn number_in(text: &str) -> Option<usize> {
    text.split_once(PREFIX)?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

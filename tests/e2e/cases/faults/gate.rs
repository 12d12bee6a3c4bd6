//! The steps of a frame's life, and a way to hold one frame at one of them.

use std::sync::{Mutex, mpsc};

use super::Run;

/// In the order of a frame's life. Each is the moment before what it names takes effect.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Step {
    /// The order is being written.
    Record,
    /// The order is on the disk, and is first acted on.
    Recorded,
    /// The keeper is creating the log.
    Log,
    /// The keeper is recording that it will spawn.
    Start,
    /// The keeper has spawned, and is recording whom.
    Spawn,
    /// The command is running.
    Command,
    /// The cause of a kill is being written.
    Cause,
    /// The cause is on the disk, and the keeper has not acted on it.
    Caused,
    /// The command has had SIGTERM.
    Signal,
    /// The tree is gone, and the outcome is being written.
    Outcome,
    /// The agent is noting that it will report.
    Note,
    /// The scheduler has the completion, and has not answered.
    Report,
}

impl Step {
    pub(super) const WITHOUT_KEEPER: [Self; 4] =
        [Self::Record, Self::Recorded, Self::Note, Self::Report];
    pub(super) const WITH_KEEPER: [Self; 8] = [
        Self::Log,
        Self::Start,
        Self::Spawn,
        Self::Command,
        Self::Cause,
        Self::Caused,
        Self::Signal,
        Self::Outcome,
    ];
}

/// Whoever reached the step goes on when this is dropped.
pub(super) struct Held {
    /// Unknown until there is an order.
    pub(super) frame: Option<usize>,
    _hold: Box<dyn Send>,
}

#[derive(Default)]
pub(super) struct Gate {
    wanted: Mutex<Option<(Step, mpsc::Sender<Held>)>>,
}

impl Gate {
    /// Drops `hold` at once, unless somebody is waiting for this step.
    pub(super) fn pass(&self, step: Step, frame: Option<usize>, hold: impl Send + 'static) {
        let waiter = self.wanted.lock().unwrap().take_if(|(wanted, _)| *wanted == step);
        if let Some((_, waiter)) = waiter {
            let _ = waiter.send(Held { frame, _hold: Box::new(hold) });
        }
    }
}

impl Run {
    /// Holds the next frame that reaches `step`, and fails the run if none does.
    pub(super) fn intercept(&self, step: Step) -> Held {
        if step == Step::Caused {
            return self
                .wait_for("the agent to write a live keeper's cause", || self.hold_caused());
        }
        let (waiter, arrivals) = mpsc::channel();
        *self.gate.wanted.lock().unwrap() = Some((step, waiter));
        self.wait_for(&format!("a frame to reach the step {step:?}"), || arrivals.try_recv().ok())
    }

    /// No file is opened between the cause and the signal, so this stops the keeper while the agent
    /// writes. `None` if the next cause is a keeper's own, or its keeper is gone.
    fn hold_caused(&self) -> Option<Held> {
        let writing = self.intercept(Step::Cause);
        let number = writing.frame?;
        let stopped = {
            let frame = self.ledger.frame(number);
            frame.keeper.as_ref().filter(|keeper| Some(keeper.pid) != frame.cause_writer)?;
            frame.stop_keeper()?
        };
        drop(writing);
        self.wait_until("the cause to reach the disk", || {
            let frame = self.ledger.frame(number);
            frame.has_record("kill.json") || frame.is_over()
        });
        Some(Held { frame: Some(number), _hold: Box::new(stopped) })
    }
}

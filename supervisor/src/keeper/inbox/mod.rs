//! Everything that can wake a keeper's first thread, as one queue of events.

#[cfg_attr(unix, path = "linux/mod.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;

use std::{collections::VecDeque, io, time::Instant};

pub(super) use os::Mailbox;

use super::{log::Opened, meter::Sample, spawn::Child};
use crate::{
    Kill, KillCause, LaunchFailure,
    containment::OomWatch,
    link::{Listener, Wishes},
    pressure::Scene,
    store::AttemptDir,
};

/// Who a kill is attributed to when the keeper decides on it.
pub(super) const KEEPER: &str = "the frame's keeper";

pub(super) enum Event {
    Kill {
        kill: Kill,
        hurry: bool,
    },
    Measure(u64),
    OomScore(i32),
    ChildEnded,
    OomAlarm,
    LogOpened(Result<Opened, LaunchFailure>),
    /// The log was written in a later second than before.
    Output,
    /// The log is closed, or its thread has ended.
    LogClosed,
    Spawned(Result<Child, LaunchFailure>),
    Sampled(Box<Sample>),
}

/// What the system's own means of waiting pass on.
enum Heard {
    Event(Event),
    Wishes(Wishes),
    HungUp,
}

pub(super) struct Inbox {
    pub(super) control: os::Control,
    /// The first that a supervisor sent.
    pub(super) scene: Option<Scene>,
    /// The kill that a supervisor says it has put on the disk.
    pub(super) recorded: Option<Kill>,
    senses: os::Senses,
    dir: AttemptDir,
    tethered: bool,
    queue: VecDeque<Event>,
}

impl Inbox {
    /// It must come before any other thread.
    pub(super) fn new(listener: Listener, dir: AttemptDir, tethered: bool) -> io::Result<Self> {
        let (senses, control) = os::Senses::new(listener)?;
        let queue = VecDeque::new();
        Ok(Self { control, scene: None, recorded: None, senses, dir, tethered, queue })
    }

    pub(super) fn mailbox(&self) -> Mailbox {
        self.senses.mailbox.clone()
    }

    /// The next event, or `None` at the deadline.
    pub(super) fn next(&mut self, deadline: Option<Instant>) -> Option<Event> {
        self.next_or_alarm(deadline, None)
    }

    pub(super) fn next_or_alarm(
        &mut self,
        deadline: Option<Instant>,
        oom: Option<&dyn OomWatch>,
    ) -> Option<Event> {
        while self.queue.is_empty() {
            for heard in self.senses.wait(&mut self.control, deadline, oom) {
                self.take_in(heard);
            }
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                break;
            }
        }
        self.queue.pop_front()
    }

    fn take_in(&mut self, heard: Heard) {
        match heard {
            Heard::Event(event) => self.queue.push_back(event),
            Heard::Wishes(wishes) => {
                let Wishes { kill, is_kill_recorded, hurry, measurement, oom_score_adj, scene } =
                    wishes;
                self.recorded = kill.clone().filter(|_| is_kill_recorded);
                self.queue.extend(kill.map(|kill| Event::Kill { kill, hurry }));
                self.queue.extend([Event::OomScore(oom_score_adj), Event::Measure(measurement)]);
                self.scene = self.scene.take().or(scene);
            }
            Heard::HungUp => {
                // The supervisor may have died between recording a kill and passing it on.
                let recorded = self.dir.kill().read().ok().flatten();
                self.queue.extend(recorded.map(|kill| Event::Kill { kill, hurry: false }));
                if self.tethered {
                    let kill = Kill::new(KillCause::Shutdown, KEEPER, "the agent is gone");
                    self.queue.push_back(Event::Kill { kill, hurry: true });
                }
            }
        }
    }
}

//! Everything that can wake a keeper's first thread, as one queue of events.

use std::{
    collections::VecDeque,
    io,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::net::UnixListener,
    },
    sync::{Arc, mpsc},
    time::Instant,
};

use nix::{
    poll::{self, PollFd, PollFlags},
    sys::{
        eventfd::{EfdFlags, EventFd},
        signal::{SigSet, Signal},
        signalfd::{SfdFlags, SignalFd},
        time::TimeSpec,
    },
};

use super::{
    control::{Control, Heard},
    log::Opened,
    meter::Sample,
};
use crate::{Kill, KillCause, LaunchFailure, link::Wishes, pressure::Scene, store::AttemptDir};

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
    LogClosed,
    Spawned(Result<u32, LaunchFailure>),
    Sampled(Box<Sample>),
}

/// How the other threads reach the first.
#[derive(Clone)]
pub(super) struct Mailbox {
    events: mpsc::Sender<Event>,
    bell: Arc<EventFd>,
}

impl Mailbox {
    pub(super) fn post(&self, event: Event) {
        // Either fails only when the keeper is exiting.
        let _ = self.events.send(event);
        let _ = self.bell.write(1);
    }
}

pub(super) struct Inbox {
    pub(super) control: Control,
    /// The first that a supervisor sent.
    pub(super) scene: Option<Scene>,
    dir: AttemptDir,
    tethered: bool,
    signals: SignalFd,
    mailbox: Mailbox,
    mail: mpsc::Receiver<Event>,
    queue: VecDeque<Event>,
}

impl Inbox {
    /// Blocks the signals that it reads, so it must come before any other thread.
    pub(super) fn new(listener: UnixListener, dir: AttemptDir, tethered: bool) -> io::Result<Self> {
        use Signal::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGURG, SIGXFSZ};
        let signals = SIGCHLD | SIGHUP | SIGINT | SIGTERM | SIGURG | SIGXFSZ;
        SigSet::thread_block(&signals)?;
        let signals =
            SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        let bell = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?);
        let (events, mail) = mpsc::channel();
        let (control, mailbox) = (Control::new(listener)?, Mailbox { events, bell });
        Ok(Self {
            control,
            scene: None,
            dir,
            tethered,
            signals,
            mailbox,
            mail,
            queue: VecDeque::new(),
        })
    }

    pub(super) fn mailbox(&self) -> Mailbox {
        self.mailbox.clone()
    }

    /// The next event, or `None` at the deadline.
    pub(super) fn next(&mut self, deadline: Option<Instant>) -> Option<Event> {
        self.next_or_alarm(deadline, None)
    }

    pub(super) fn next_or_alarm(
        &mut self,
        deadline: Option<Instant>,
        oom_alarm: Option<(BorrowedFd<'_>, PollFlags)>,
    ) -> Option<Event> {
        while self.queue.is_empty() {
            self.wait(deadline, oom_alarm);
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                break;
            }
        }
        self.queue.pop_front()
    }

    fn wait(&mut self, deadline: Option<Instant>, oom_alarm: Option<(BorrowedFd<'_>, PollFlags)>) {
        let mut fds = vec![
            PollFd::new(self.signals.as_fd(), PollFlags::POLLIN),
            PollFd::new(self.mailbox.bell.as_fd(), PollFlags::POLLIN),
        ];
        fds.extend(oom_alarm.map(|(alarm, events)| PollFd::new(alarm, events)));
        let first_socket = fds.len();
        fds.extend(self.control.interests());
        let timeout =
            deadline.map(|at| TimeSpec::from(at.saturating_duration_since(Instant::now())));
        // An interrupted wait is a wait with nothing ready.
        let _ = poll::ppoll(&mut fds, timeout, None);
        let ready: Vec<bool> = fds.iter().map(|fd| fd.any().unwrap_or(true)).collect();

        if let [signals, mail, ..] = ready[..] {
            if mail {
                let _ = self.mailbox.bell.read();
                self.queue.extend(self.mail.try_iter());
            }
            if signals {
                self.read_signals();
            }
        }
        if oom_alarm.is_some() && ready.get(2) == Some(&true) {
            self.queue.push_back(Event::OomAlarm);
        }
        if ready.iter().skip(first_socket).any(|ready| *ready) {
            self.read_socket();
        }
    }

    fn read_signals(&mut self) {
        while let Ok(Some(info)) = self.signals.read_signal() {
            match Signal::try_from(info.ssi_signo.cast_signed()) {
                Ok(Signal::SIGCHLD) => self.queue.push_back(Event::ChildEnded),
                // A service manager can send SIGURG to a whole unit, and only keepers act on it.
                Ok(signal @ (Signal::SIGTERM | Signal::SIGINT | Signal::SIGURG)) => {
                    let evidence = format!("process {} sent the keeper {signal}", info.ssi_pid);
                    let kill = Kill::new(KillCause::Shutdown, KEEPER, evidence);
                    self.queue.push_back(Event::Kill { kill, hurry: false });
                }
                _ => {}
            }
        }
    }

    fn read_socket(&mut self) {
        let Self { control, scene, queue, dir, tethered, .. } = self;
        control.exchange(|heard| match heard {
            Heard::Wishes(Wishes { kill, hurry, measurement, oom_score_adj, scene: seen }) => {
                queue.extend(kill.map(|kill| Event::Kill { kill, hurry }));
                queue.extend([Event::OomScore(oom_score_adj), Event::Measure(measurement)]);
                *scene = scene.take().or(seen);
            }
            Heard::HungUp => {
                // The supervisor may have died between recording a kill and passing it on.
                let recorded = dir.kill().read().ok().flatten();
                queue.extend(recorded.map(|kill| Event::Kill { kill, hurry: false }));
                if *tethered {
                    let kill = Kill::new(KillCause::Shutdown, KEEPER, "the agent is gone");
                    queue.push_back(Event::Kill { kill, hurry: true });
                }
            }
        });
    }
}

//! One `poll` for signals, the other threads, the kernel's OOM alarm and the supervisor.

mod control;

use std::{
    io,
    os::fd::AsFd,
    sync::{Arc, mpsc},
    time::Instant,
};

pub(super) use control::Control;
use nix::{
    poll::{self, PollFd, PollFlags},
    sys::{
        eventfd::{EfdFlags, EventFd},
        signal::{SigSet, Signal},
        signalfd::{SfdFlags, SignalFd},
        time::TimeSpec,
    },
};

use super::{Event, Heard, KEEPER};
use crate::{Kill, KillCause, containment::OomWatch, link::Listener};

/// How the other threads reach the first.
#[derive(Clone)]
pub(in crate::keeper) struct Mailbox {
    events: mpsc::Sender<Event>,
    bell: Arc<EventFd>,
}

impl Mailbox {
    pub(in crate::keeper) fn post(&self, event: Event) {
        // Either fails only when the keeper is exiting.
        let _ = self.events.send(event);
        let _ = self.bell.write(1);
    }
}

pub(super) struct Senses {
    pub(super) mailbox: Mailbox,
    mail: mpsc::Receiver<Event>,
    signals: SignalFd,
}

impl Senses {
    /// Blocks the signals that it reads.
    pub(super) fn new(listener: Listener) -> io::Result<(Self, Control)> {
        use Signal::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGURG, SIGXFSZ};
        let signals = SIGCHLD | SIGHUP | SIGINT | SIGTERM | SIGURG | SIGXFSZ;
        SigSet::thread_block(&signals)?;
        let signals =
            SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        let bell = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?);
        let (events, mail) = mpsc::channel();
        Ok((
            Self { mailbox: Mailbox { events, bell }, mail, signals },
            Control::new(listener.into())?,
        ))
    }

    pub(super) fn wait(
        &mut self,
        control: &mut Control,
        deadline: Option<Instant>,
        oom: Option<&dyn OomWatch>,
    ) -> Vec<Heard> {
        let oom_alarm = oom.and_then(OomWatch::alarm);
        let mut fds = vec![
            PollFd::new(self.signals.as_fd(), PollFlags::POLLIN),
            PollFd::new(self.mailbox.bell.as_fd(), PollFlags::POLLIN),
        ];
        fds.extend(oom_alarm.map(|(alarm, events)| PollFd::new(alarm, events)));
        let first_socket = fds.len();
        fds.extend(control.interests());
        let timeout =
            deadline.map(|at| TimeSpec::from(at.saturating_duration_since(Instant::now())));
        // An interrupted wait is a wait with nothing ready.
        let _ = poll::ppoll(&mut fds, timeout, None);
        let ready: Vec<bool> = fds.iter().map(|fd| fd.any().unwrap_or(true)).collect();

        let mut heard = Vec::new();
        if let [signals, mail, ..] = ready[..] {
            if mail {
                let _ = self.mailbox.bell.read();
                heard.extend(self.mail.try_iter().map(Heard::Event));
            }
            if signals {
                self.read_signals(|event| heard.push(Heard::Event(event)));
            }
        }
        if oom_alarm.is_some() && ready.get(2) == Some(&true) {
            heard.push(Heard::Event(Event::OomAlarm));
        }
        if ready.iter().skip(first_socket).any(|ready| *ready) {
            control.exchange(|said| heard.push(said));
        }
        heard
    }

    fn read_signals(&mut self, mut hear: impl FnMut(Event)) {
        while let Ok(Some(info)) = self.signals.read_signal() {
            match Signal::try_from(info.ssi_signo.cast_signed()) {
                Ok(Signal::SIGCHLD) => hear(Event::ChildEnded),
                // A service manager can send SIGURG to a whole unit, and only keepers act on it.
                Ok(signal @ (Signal::SIGTERM | Signal::SIGINT | Signal::SIGURG)) => {
                    let evidence = format!("process {} sent the keeper {signal}", info.ssi_pid);
                    let kill = Kill::new(KillCause::Shutdown, KEEPER, evidence);
                    hear(Event::Kill { kill, hurry: false });
                }
                _ => {}
            }
        }
    }
}

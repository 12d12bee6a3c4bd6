//! One `poll` for signals, the other threads, the kernel's OOM alarm and the supervisor.

mod socket;

use std::{
    io,
    os::fd::AsFd,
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
use socket::Socket;

use super::Input;
use crate::{
    containment::OomWatch,
    keeper::machine::Event,
    link::{KeeperState, Listener},
};

/// How the other threads reach the first.
#[derive(Clone)]
pub(in crate::keeper) struct Mailbox {
    inputs: mpsc::Sender<Input>,
    waker: Arc<EventFd>,
}

impl Mailbox {
    pub(in crate::keeper) fn post(&self, input: Input) {
        // Either fails only when the attempt is over.
        let _ = self.inputs.send(input);
        let _ = self.waker.write(1);
    }
}

pub(in crate::keeper) struct Inbox {
    mailbox: Mailbox,
    mail: mpsc::Receiver<Input>,
    signals: SignalFd,
    socket: Socket,
}

/// Which sources have something to read.
struct Ready {
    signals: bool,
    mail: bool,
    oom_alarm: bool,
    socket: bool,
}

impl Inbox {
    /// Blocks the signals that it reads, so it must come before a keeper starts any thread.
    pub(in crate::keeper) fn new(listener: Listener) -> io::Result<Self> {
        use Signal::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGURG, SIGXFSZ};
        let signals = SIGCHLD | SIGHUP | SIGINT | SIGTERM | SIGURG | SIGXFSZ;
        SigSet::thread_block(&signals)?;
        let waker = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        let (inputs, mail) = mpsc::channel();
        Ok(Self {
            mailbox: Mailbox { inputs, waker: waker.into() },
            mail,
            signals: SignalFd::with_flags(
                &signals,
                SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK,
            )?,
            socket: Socket::new(listener.into())?,
        })
    }

    pub(in crate::keeper) fn mailbox(&self) -> Mailbox {
        self.mailbox.clone()
    }

    /// Has the supervisor told of `state`, if that is new to it.
    pub(in crate::keeper) fn publish(&mut self, state: KeeperState) {
        self.socket.publish(state);
    }

    /// From here on a supervisor finds no keeper, and reads the outcome from the disk.
    pub(in crate::keeper) fn close(&mut self) {
        self.socket.close();
    }

    /// Returns what has come by `deadline`, or as soon as anything has. That may be nothing.
    pub(in crate::keeper) fn wait(
        &mut self,
        deadline: Option<Instant>,
        oom: Option<&dyn OomWatch>,
    ) -> Vec<Input> {
        let ready = self.poll(deadline, oom);
        let mut inputs = Vec::new();
        if ready.mail {
            let _ = self.mailbox.waker.read();
            inputs.extend(self.mail.try_iter());
        }
        if ready.signals {
            self.read_signals(&mut inputs);
        }
        if ready.oom_alarm {
            inputs.push(Input::Event(Event::OomAlarm));
        }
        if ready.socket {
            self.socket.exchange(&mut inputs);
        }
        inputs
    }

    fn poll(&self, deadline: Option<Instant>, oom: Option<&dyn OomWatch>) -> Ready {
        let oom_alarm = oom.and_then(OomWatch::alarm);
        let mut fds = vec![
            PollFd::new(self.signals.as_fd(), PollFlags::POLLIN),
            PollFd::new(self.mailbox.waker.as_fd(), PollFlags::POLLIN),
        ];
        fds.extend(oom_alarm.map(|(alarm, events)| PollFd::new(alarm, events)));
        let first_of_socket = fds.len();
        fds.extend(self.socket.interests());
        let timeout =
            deadline.map(|at| TimeSpec::from(at.saturating_duration_since(Instant::now())));
        // An interrupted wait is a wait with nothing ready.
        let _ = poll::ppoll(&mut fds, timeout, None);

        let is_ready = |index: usize| fds.get(index).is_some_and(|fd| fd.any() != Some(false));
        Ready {
            signals: is_ready(0),
            mail: is_ready(1),
            oom_alarm: oom_alarm.is_some() && is_ready(2),
            socket: (first_of_socket..fds.len()).any(is_ready),
        }
    }

    fn read_signals(&mut self, inputs: &mut Vec<Input>) {
        while let Ok(Some(info)) = self.signals.read_signal() {
            match Signal::try_from(info.ssi_signo.cast_signed()) {
                Ok(Signal::SIGCHLD) => inputs.push(Input::ChildEnded),
                // A service manager can send SIGURG to a whole unit, and only keepers act on it.
                Ok(signal @ (Signal::SIGTERM | Signal::SIGINT | Signal::SIGURG)) => {
                    let evidence = format!("process {} sent the keeper {signal}", info.ssi_pid);
                    inputs.push(Input::shutdown(evidence, false));
                }
                _ => {}
            }
        }
    }
}

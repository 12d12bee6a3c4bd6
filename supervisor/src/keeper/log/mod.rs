//! The thread that writes the log, with the rights of the command's user and no more.

mod destination;
mod file;
#[cfg_attr(unix, path = "linux.rs")]
#[cfg_attr(windows, path = "windows.rs")]
pub(crate) mod os;
mod pump;
mod stamp;
mod tail;

use std::{
    error::Error,
    io::{self, PipeWriter},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::{Duration, SystemTime},
};

use destination::Destination;
use pump::Pump;

use super::inbox::{Event, Mailbox};
use crate::{
    Account, Ending, Exit, Label, LaunchFailure, LaunchFault, Outcome,
    store::{AttemptDir, Order},
};

/// What the command needs from an open log.
pub(super) struct Opened {
    pub(super) account: Account,
    pub(super) output: PipeWriter,
    pub(super) inode: u64,
    /// The keeper's umask before it took on the log's.
    #[cfg(unix)]
    pub(super) inherited_umask: u32,
}

/// What the log's thread and the keeper's first share.
pub(super) struct Log {
    outcome: OnceLock<Outcome>,
    has_outcome: os::Bell,
    /// In epoch milliseconds.
    last_output: AtomicU64,
    /// The first one.
    error: OnceLock<String>,
    diagnosis: OnceLock<String>,
    closed: OnceLock<()>,
    finished: OnceLock<()>,
    is_abandoned: AtomicBool,
}

impl Log {
    /// Posts [`Event::LogOpened`], and in the end [`Event::LogClosed`].
    pub(super) fn start<L: Label>(order: Arc<Order<L>>, mailbox: Mailbox) -> io::Result<Arc<Self>> {
        let log = Arc::new(Self {
            outcome: OnceLock::new(),
            has_outcome: os::Bell::new()?,
            last_output: AtomicU64::new(0),
            error: OnceLock::new(),
            diagnosis: OnceLock::new(),
            closed: OnceLock::new(),
            finished: OnceLock::new(),
            is_abandoned: AtomicBool::new(false),
        });
        let shared = log.clone();
        thread::Builder::new().spawn(move || shared.write(&order, &mailbox))?;
        Ok(log)
    }

    /// Has the remaining output and then the footer written.
    pub(super) fn close(&self, outcome: Outcome) {
        self.outcome.get_or_init(|| outcome);
        self.has_outcome.set();
    }

    /// A log that opens after this must not rotate that of a retry out of the way.
    pub(super) fn abandon(&self) {
        self.is_abandoned.store(true, Relaxed);
    }

    pub(super) fn is_closed(&self) -> bool {
        self.closed.get().is_some()
    }

    /// Later than closed, for a sink that is still trying to deliver.
    pub(super) fn is_finished(&self) -> bool {
        self.finished.get().is_some()
    }

    pub(super) fn error(&self) -> Option<String> {
        self.error.get().cloned()
    }

    pub(super) fn diagnosis(&self) -> Option<String> {
        self.diagnosis.get().cloned()
    }

    pub(super) fn last_output(&self) -> Option<SystemTime> {
        let millis = self.last_output.load(Relaxed);
        (millis > 0).then(|| SystemTime::UNIX_EPOCH + Duration::from_millis(millis))
    }

    /// True if `at` is in another second than the output before it.
    fn note_output(&self, at: SystemTime) -> bool {
        let since_epoch = at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let millis = since_epoch.as_millis().try_into().unwrap_or(0);
        self.last_output.swap(millis, Relaxed) / 1000 != millis / 1000
    }

    fn note_error(&self, result: Result<(), String>) {
        if let Err(error) = result {
            self.error.get_or_init(|| error);
        }
    }

    /// The thread's whole life.
    fn write<L: Label>(&self, order: &Order<L>, mailbox: &Mailbox) {
        let lingering = match self.open(order) {
            Ok((opened, pipe, mut destination)) => {
                mailbox.post(Event::LogOpened(Ok(opened)));
                let mut pump = Pump::new(self, &order.spec.log, &mut destination, mailbox);
                let outcome = pump.until_outcome(pipe);
                let footer =
                    order.label.log_footer(&self.diagnose(&order.label, outcome, pump.tail()));
                pump.finish(&footer);
                let (closed, lingering) = destination.close();
                self.note_error(closed);
                lingering
            }
            Err(failure) => {
                mailbox.post(Event::LogOpened(Err(failure)));
                None
            }
        };
        self.closed.get_or_init(|| ());
        if lingering.is_some() {
            mailbox.post(Event::LogClosed);
        }
        drop(lingering);
        self.finished.get_or_init(|| ());
        mailbox.post(Event::LogClosed);
    }

    fn diagnose(&self, label: &impl Label, outcome: &Outcome, tail: &[u8]) -> Outcome {
        let has_failed = matches!(outcome.ending, Ending::Exited(exit) if exit != Exit::Code(0));
        if has_failed && let Some(diagnosis) = label.diagnose(tail) {
            self.diagnosis.get_or_init(|| diagnosis);
        }
        Outcome { diagnosis: self.diagnosis(), ..outcome.clone() }
    }

    fn open<'a, L: Label>(
        &self,
        Order { spec, label, .. }: &'a Order<L>,
    ) -> Result<(Opened, os::Output, Destination<'a>), LaunchFailure> {
        let account = Account::resolve(&spec.run_as)
            .map_err(|detail| LaunchFailure::new(LaunchFault::UnknownUser, detail))?;
        #[cfg(unix)]
        let inherited_umask = os::swap_umask(spec.log.umask);

        let open = || -> io::Result<_> {
            let (pipe, output) = os::Output::new(&account)?;

            account.act_for_thread()?;
            let mut destination = match label.log_sink().transpose()? {
                Some(sink) => Destination::Sink(sink),
                None => Destination::File(
                    file::create(&spec.log, || self.is_abandoned.load(Relaxed))?,
                    &spec.log.path,
                ),
            };
            destination.write(label.log_header(spec, &account).as_bytes())?;
            Ok((pipe, output, destination.inode()?, destination))
        };
        let (pipe, output, inode, destination) = open().map_err(|cause| {
            let (path, Account { name, uid, .. }) = (spec.log.path.display(), &account);
            let detail = format!(
                "cannot create the log {path} as {name} (uid {uid}): {cause}; that user must be \
                 able to write to its directory"
            );
            LaunchFailure::new(LaunchFault::LogUnusable, detail)
        })?;
        self.note_output(SystemTime::now());
        let opened = Opened {
            account,
            output,
            inode,
            #[cfg(unix)]
            inherited_umask,
        };
        Ok((opened, pipe, destination))
    }
}

/// Closes the log of an attempt whose outcome its supervisor had to write.
pub(super) fn append_footer<L: Label>(dir: &AttemptDir) -> Result<(), Box<dyn Error>> {
    let records = (dir.order::<L>().read()?, dir.started().read()?, dir.outcome().read()?);
    let (Some(Order { spec, label, .. }), Some(started), Some(outcome)) = records else {
        return Ok(());
    };
    Account::resolve(&spec.run_as)?.act_for_thread()?;
    let mut destination = match label.log_sink().transpose()? {
        Some(sink) => Destination::Sink(sink),
        None => Destination::File(os::reopen(&spec.log.path)?, &spec.log.path),
    };
    if destination.inode()? == started.log_inode {
        destination.write(label.log_footer(&outcome).as_bytes())?;
    }
    Ok(destination.close().0?)
}

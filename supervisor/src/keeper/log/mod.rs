//! The thread that writes the log, with the rights of the command's user and no more.

mod file;
mod pump;
mod stamp;

use std::{
    error::Error,
    io::{self, PipeReader, PipeWriter, Write},
    os::unix::fs::{MetadataExt, fchown},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::{Duration, SystemTime},
};

use nix::sys::{
    eventfd::{EfdFlags, EventFd},
    stat::{self, Mode},
};

use super::inbox::{Event, Mailbox};
use crate::{
    Account, Label, LaunchFailure, LaunchFault,
    store::{AttemptDir, Order},
};

/// What the command needs from an open log.
pub(super) struct Opened {
    pub(super) account: Account,
    pub(super) output: PipeWriter,
    pub(super) inode: u64,
    /// The keeper's umask before it took on the log's.
    pub(super) inherited_umask: Mode,
}

/// What the log's thread and the keeper's first share.
pub(super) struct Log {
    footer: OnceLock<String>,
    footer_is_ready: EventFd,
    /// In epoch milliseconds.
    last_output: AtomicU64,
    /// The first one.
    error: OnceLock<String>,
    closed: OnceLock<()>,
    is_abandoned: AtomicBool,
}

impl Log {
    /// Posts [`Event::LogOpened`], and in the end [`Event::LogClosed`].
    pub(super) fn start<L: Label>(order: Arc<Order<L>>, mailbox: Mailbox) -> io::Result<Arc<Self>> {
        let log = Arc::new(Self {
            footer: OnceLock::new(),
            footer_is_ready: EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?,
            last_output: AtomicU64::new(0),
            error: OnceLock::new(),
            closed: OnceLock::new(),
            is_abandoned: AtomicBool::new(false),
        });
        let shared = log.clone();
        thread::Builder::new().spawn(move || {
            match shared.open(&order) {
                Ok((opened, pipe, file)) => {
                    mailbox.post(Event::LogOpened(Ok(opened)));
                    pump::pump(&shared, &order.spec.log, pipe, file, &mailbox);
                }
                Err(failure) => mailbox.post(Event::LogOpened(Err(failure))),
            }
            shared.closed.get_or_init(|| ());
            mailbox.post(Event::LogClosed);
        })?;
        Ok(log)
    }

    /// Has the remaining output and then `footer` written.
    pub(super) fn close(&self, footer: String) {
        self.footer.get_or_init(|| footer);
        let _ = self.footer_is_ready.write(1);
    }

    /// A log that opens after this must not rotate that of a retry out of the way.
    pub(super) fn abandon(&self) {
        self.is_abandoned.store(true, Relaxed);
    }

    pub(super) fn is_closed(&self) -> bool {
        self.closed.get().is_some()
    }

    pub(super) fn error(&self) -> Option<String> {
        self.error.get().cloned()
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

    fn open<L: Label>(
        &self,
        Order { spec, label, .. }: &Order<L>,
    ) -> Result<(Opened, PipeReader, std::fs::File), LaunchFailure> {
        let account = Account::resolve(&spec.run_as)
            .map_err(|detail| LaunchFailure::new(LaunchFault::UnknownUser, detail))?;
        let inherited_umask = stat::umask(Mode::from_bits_truncate(spec.log.umask));

        let open = || -> io::Result<_> {
            let (pipe, output) = io::pipe()?;
            if account.credentials().is_some() {
                // Or the command could not open its own /dev/stdout.
                fchown(&output, Some(account.uid), Some(account.gid))?;
            }
            account.act_for_thread()?;
            let mut file = file::create(&spec.log, || self.is_abandoned.load(Relaxed))?;
            file.write_all(label.log_header(spec, &account).as_bytes())?;
            Ok((pipe, output, file.metadata()?.ino(), file))
        };
        let (pipe, output, inode, file) = open().map_err(|cause| {
            let (path, Account { name, uid, .. }) = (spec.log.path.display(), &account);
            let detail = format!(
                "cannot create the log {path} as {name} (uid {uid}): {cause}; that user must be \
                 able to write to its directory"
            );
            LaunchFailure::new(LaunchFault::LogUnusable, detail)
        })?;
        self.note_output(SystemTime::now());
        Ok((Opened { account, output, inode, inherited_umask }, pipe, file))
    }
}

/// Closes the log of an attempt whose outcome its supervisor had to write.
pub(super) fn append_footer<L: Label>(dir: &AttemptDir) -> Result<(), Box<dyn Error>> {
    let records = (dir.order::<L>().read()?, dir.started().read()?, dir.outcome().read()?);
    let (Some(order), Some(started), Some(outcome)) = records else { return Ok(()) };
    if let Some(credentials) = Account::resolve(&order.spec.run_as)?.credentials() {
        credentials.assume()?;
    }
    let mut file = file::reopen(&order.spec.log.path)?;
    if file.metadata()?.ino() == started.log_inode {
        file.write_all(order.label.log_footer(&outcome).as_bytes())?;
    }
    Ok(())
}

//! A log from its header to its footer.

use std::{
    error::Error,
    io,
    panic::{self, AssertUnwindSafe},
    time::SystemTime,
};

use super::{
    Flow,
    destination::Destination,
    file, os,
    pump::Pump,
    shared::{Log, LogEvent, Opened},
};
use crate::{Account, Ending, Exit, LaunchFailure, LaunchFault, LogSpec, Metadata, Outcome, Spec};

/// Opens the log, copies output until [`Log::close`], and writes the footer. The calling thread is
/// left with the rights of `account`.
pub(in crate::keeper) fn write(
    log: &Log,
    spec: &Spec,
    metadata: &impl Metadata,
    account: Account,
    tell: &dyn Fn(LogEvent),
) {
    let pipe = copy(log, spec, metadata, account, tell);
    tell(LogEvent::Finished);
    // A shared daemon may go on printing, and would die of SIGPIPE.
    let mut chunk = Vec::with_capacity(4096);
    while pipe.as_ref().is_some_and(|pipe| !matches!(pipe.read(&mut chunk, None), Flow::Ended)) {}
}

fn copy(
    log: &Log,
    spec: &Spec,
    metadata: &impl Metadata,
    account: Account,
    tell: &dyn Fn(LogEvent),
) -> Option<os::Output> {
    let (opened, pipe, mut destination) = match open(log, spec, metadata, &account) {
        Ok(parts) => parts,
        Err(cause) => {
            tell(LogEvent::Failed(unusable(&spec.log, &account, &cause)));
            return None;
        }
    };
    log.note_output(SystemTime::now());
    tell(LogEvent::Opened(opened));

    let new_reader = || metadata.progress_reader(spec);
    let mut pump = Pump::new(log, &spec.log, &mut destination, tell, &new_reader);
    let outcome = pump.until_outcome(&pipe);
    // The command has run, so a panic in the caller's hooks must not cost its outcome.
    let footer = AssertUnwindSafe(|| footer(metadata, outcome, pump.tail(), tell));
    let written = match panic::catch_unwind(footer) {
        Ok(footer) => pump.finish(&footer),
        Err(_) => Err("the keeper panicked while it made the footer".into()),
    };
    let closed = destination.close();
    tell(LogEvent::Closed(written.and(closed).err()));
    // Only now, since a sink goes on trying to deliver while it is dropped.
    drop(destination);
    Some(pipe)
}

/// Ends a log that another keeper opened, unless a retry has replaced it. The calling thread must
/// have the rights of its user.
pub(in crate::keeper) fn append_footer(
    spec: &LogSpec,
    metadata: &impl Metadata,
    inode: u64,
    outcome: &Outcome,
) -> Result<(), Box<dyn Error>> {
    let mut destination = match metadata.log_sink().transpose()? {
        Some(sink) => Destination::Sink(sink),
        None => Destination::File(os::reopen(&spec.path)?, &spec.path),
    };
    if destination.inode()? == inode {
        destination.write(metadata.log_footer(outcome).as_bytes())?;
    }
    Ok(destination.close()?)
}

fn open<'a>(
    log: &Log,
    spec: &'a Spec,
    metadata: &impl Metadata,
    account: &Account,
) -> io::Result<(Opened, os::Output, Destination<'a>)> {
    let (pipe, output) = os::Output::new(account)?;
    metadata.prepare_log(account);
    account.act_for_thread()?;
    #[cfg(windows)]
    std::mem::forget(spec.lower_thread()?);
    let mut destination = match metadata.log_sink().transpose()? {
        Some(sink) => Destination::Sink(sink),
        None => Destination::File(file::create(&spec.log, || log.is_abandoned())?, &spec.log.path),
    };
    destination.write(metadata.log_header(spec, account).as_bytes())?;
    let created = destination.metadata().as_ref().and_then(os::created);
    let opened = Opened { account: account.clone(), output, inode: destination.inode()?, created };
    Ok((opened, pipe, destination))
}

fn unusable(spec: &LogSpec, account: &Account, cause: &io::Error) -> LaunchFailure {
    let path = spec.path.display();
    let Account { name, uid, .. } = account;
    let is_of_directory = cause.raw_os_error().is_some();
    let remedy =
        if is_of_directory { "; that user must be able to write to its directory" } else { "" };
    let detail = format!("cannot create the log {path} as {name} (uid {uid}): {cause}{remedy}");
    LaunchFailure::new(LaunchFault::LogUnusable, detail)
}

/// Has a failure diagnosed first, so that the footer can tell of that.
fn footer(
    metadata: &impl Metadata,
    outcome: &Outcome,
    tail: &[u8],
    tell: &dyn Fn(LogEvent),
) -> String {
    let has_failed = matches!(outcome.ending, Ending::Exited(exit) if exit != Exit::Code(0));
    let diagnosis = if has_failed { metadata.diagnose(tail) } else { None };
    if let Some(diagnosis) = &diagnosis {
        tell(LogEvent::Diagnosed(diagnosis.clone()));
    }
    metadata.log_footer(&Outcome { diagnosis, ..outcome.clone() })
}

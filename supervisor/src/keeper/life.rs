//! A keeper's life: open the log, watch the tree, close the log, hand over the outcome.

use std::{
    io,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use super::{
    inbox::{Event, Inbox, Mailbox},
    log::{Log, Opened},
    watch,
};
use crate::{
    Ending, Label, LaunchFailure, LaunchFault, LogSpec, Outcome,
    containment::{Container, Sign},
    link::Listener,
    pressure::Scene,
    store::{AttemptDir, Order},
};

/// How long an outcome waits for the log. Cuebot gives a kill five seconds.
const LOG_PATIENCE: Duration = Duration::from_secs(3);
const SCENE_PATIENCE: Duration = Duration::from_millis(500);
const WRITE_RETRY: Duration = Duration::from_secs(1);

pub(super) fn live<L: Label>(
    dir: AttemptDir,
    order: Arc<Order<L>>,
    listener: Listener,
) -> io::Result<()> {
    let mut inbox = Inbox::new(listener, dir.clone(), order.spec.tethered)?;
    // While there is one thread, and before anything is started that a restart could kill.
    if let Err(error) = order.site.shelter_keeper() {
        let failure = LaunchFailure::new(LaunchFault::SpawnFailed, error);
        hand_over(&mut inbox, &dir, Outcome::new(Ending::NotStarted(failure)), order.spec.tethered);
        return Ok(());
    }
    let log = Log::start(order.clone(), inbox.mailbox())?;

    // The container comes while the log opens, and goes while it closes.
    let container = contain(&order, inbox.mailbox());
    let mut outcome = match (prepare(&mut inbox, &dir, &order.spec.log), container.clone()) {
        (Ok(opened), Ok(container)) => {
            watch::watch(&mut inbox, &dir, &order, &log, opened, container)
        }
        (Ok(_), Err(failure)) => Outcome::new(Ending::NotStarted(failure)),
        (Err(ending), _) => Outcome::new(*ending),
    };

    if outcome.ending.is_memory_kill() {
        outcome.scene = wait_for_scene(&mut inbox);
    }
    log.close(outcome.clone());
    if let Ok(container) = container {
        remove(&*container);
    }
    let closed = log.is_closed() || wait_for_log(&mut inbox, &log, Instant::now() + LOG_PATIENCE);
    (outcome.log_error, outcome.diagnosis) = (log.error(), log.diagnosis());
    if !closed {
        log.abandon();
        let (path, patience) = (order.spec.log.path.display(), LOG_PATIENCE.as_secs());
        outcome.log_error = Some(format!("{path} did not answer for {patience} s"));
    }
    hand_over(&mut inbox, &dir, outcome, order.spec.tethered);
    // The share or the sink may come back, and then the log can still be finished.
    while !log.is_finished() && !matches!(inbox.next(None), Some(Event::Kill { .. })) {}
    Ok(())
}

fn contain<L>(order: &Order<L>, mailbox: Mailbox) -> Result<Arc<dyn Container>, LaunchFailure> {
    let call = move |sign| match sign {
        Sign::MemberEnded => mailbox.post(Event::ChildEnded),
        Sign::OomAlarm => mailbox.post(Event::OomAlarm),
    };
    let container = order.site.create(order.spec.memory_limit, call);
    container.map(Arc::from).map_err(|error| LaunchFailure::new(LaunchFault::SpawnFailed, error))
}

/// A member that was not our child can take a moment more to leave.
fn remove(container: &dyn Container) {
    for _ in 0..100 {
        match container.remove() {
            Ok(()) => break,
            Err(_) => thread::sleep(Duration::from_millis(10)),
        }
    }
}

/// Waits until the command can start, or says why it never will.
fn prepare(inbox: &mut Inbox, dir: &AttemptDir, log: &LogSpec) -> Result<Opened, Box<Ending>> {
    let (mut opened, deadline) = (None, Instant::now().checked_add(log.patience));
    loop {
        // Once the log is open, take only what has already arrived.
        match inbox.next(opened.as_ref().map(|_| Instant::now()).or(deadline)) {
            Some(Event::Kill { kill, .. }) => {
                return Err(Ending::Killed { kill, exit: None }.into());
            }
            Some(Event::LogOpened(result)) => opened = Some(result),
            Some(_) => {}
            None => match (dir.kill().read(), opened.take()) {
                (Ok(Some(kill)), _) => return Err(Ending::Killed { kill, exit: None }.into()),
                (_, Some(result)) => return result.map_err(|why| Ending::NotStarted(why).into()),
                (_, None) => {
                    let (path, patience) = (log.path.display(), log.patience);
                    let detail = format!(
                        "{path}, or the directory of users, did not answer in {patience:?}"
                    );
                    return Err(Ending::NotStarted(LaunchFailure::new(
                        LaunchFault::LogUnusable,
                        detail,
                    ))
                    .into());
                }
            },
        }
    }
}

/// The supervisor answers the news of a memory kill with what only it knows: the neighbours.
fn wait_for_scene(inbox: &mut Inbox) -> Option<Scene> {
    let deadline = Instant::now() + SCENE_PATIENCE;
    while inbox.scene.is_none()
        && inbox.control.is_connected()
        && inbox.next(Some(deadline)).is_some()
    {}
    inbox.scene.take()
}

fn wait_for_log(inbox: &mut Inbox, log: &Log, deadline: Instant) -> bool {
    while !log.is_closed() && inbox.next(Some(deadline)).is_some() {}
    log.is_closed()
}

/// Leaves the outcome on the disk. If that is full, stays to tell it to whoever connects.
fn hand_over(inbox: &mut Inbox, dir: &AttemptDir, outcome: Outcome, tethered: bool) {
    inbox.control.news_mut().outcome = Some(outcome.clone());
    // Nobody comes back for a tethered tree, or to a directory that was removed.
    while dir.outcome().write(&outcome).is_err()
        && dir.path().exists()
        && (!tethered || inbox.control.is_connected())
    {
        inbox.next(Some(Instant::now() + WRITE_RETRY));
    }
    inbox.control.close();
}

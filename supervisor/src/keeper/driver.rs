//! The keeper's first thread: it tells the [`Machine`] what happens, and does what that decides.

use std::{
    error::Error,
    io,
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    time::Duration,
};

use super::{
    daemons::SharedDaemons,
    error_log::{self, exit_with},
    inbox::{Inbox, Input, Mailbox},
    log::{Log, LogEvent, Opened},
    machine::{Action, Daemons, Event, Machine, Now, Step},
    spawn::{self, Context},
    tidy::Remains,
    tree::Tree,
    worker::{Worker, on_state_disk, spawn_for, spawn_thread},
};
use crate::{
    Account, Ending, Kill, LaunchFailure, LaunchFault, Metadata, Outcome, RunAs,
    containment::{Enclosure, EnclosureEvent, Seen},
    link::Listener,
    pressure,
    store::{AttemptDir, LaunchRecord},
};

/// How long an outcome waits for the state disk.
const OUTCOME_TIMEOUT: Duration = Duration::from_secs(3);

/// Sees one attempt through, from looking its user up to handing over its outcome.
pub(super) fn run<M: Metadata>(
    dir: AttemptDir,
    record: LaunchRecord<M>,
    listener: Listener,
) -> Result<(), Box<dyn Error>> {
    // These three act on the whole process, and so come before this attempt's other threads.
    let inbox = Inbox::new(listener)?;
    record.placement.move_keeper().unwrap_or_else(exit_with);
    let command_umask = spawn::replace_umask(record.spec.log.umask);

    let record = Arc::new(record);
    let log = start_log(record.clone(), inbox.mailbox()).unwrap_or_else(no_thread);
    let worker = Worker::start(spawn::sets_apart(&record.spec)).unwrap_or_else(no_thread);
    // The enclosure is made while the other threads work, since each takes a while.
    let enclosure = create_enclosure(&record, inbox.mailbox());
    let driver = Driver {
        machine: Machine::new(&record.spec, Now::read()),
        worker,
        record: &record,
        dir: &dir,
        inbox,
        log,
        enclosure,
        command_umask,
        opened: None,
        tree: None,
        remains: None,
        image_removal: None,
        storing: None,
    };
    driver.run();
    spawn::replace_umask(command_umask);
    Ok(())
}

fn no_thread<T>(cause: io::Error) -> T {
    exit_with(format!("cannot start a thread: {cause}"))
}

/// Looks the user up and then writes the log, on one thread: either may wait for a server.
fn start_log<M: Metadata>(record: Arc<LaunchRecord<M>>, mailbox: Mailbox) -> io::Result<Arc<Log>> {
    let log = Arc::new(Log::new()?);
    let shared = log.clone();
    let tell = move |event| mailbox.post(Input::Log(event));
    let changes_user = !matches!(record.spec.run_as, RunAs::Supervisor);
    spawn_for("fw-log", changes_user, move || match Account::resolve(&record.spec.run_as) {
        Ok(account) => super::log::write(&shared, &record.spec, &record.metadata, account, &tell),
        Err(why) => {
            tell(LogEvent::Failed(LaunchFailure::new(LaunchFault::UnknownUser, why)));
            tell(LogEvent::Finished);
        }
    })?;
    Ok(log)
}

fn create_enclosure<M>(
    record: &LaunchRecord<M>,
    mailbox: Mailbox,
) -> Result<Arc<dyn Enclosure>, LaunchFailure> {
    let on_event = move |event| match event {
        EnclosureEvent::MemberEnded => mailbox.post(Input::ChildEnded),
        EnclosureEvent::OomAlarm => mailbox.post(Input::Event(Event::OomAlarm)),
    };
    let created = record.placement.create(&record.spec.limits, on_event);
    created.map_err(LaunchFailure::of_host)
}

struct Driver<'a, M> {
    machine: Machine<'a>,
    record: &'a LaunchRecord<M>,
    dir: &'a AttemptDir,
    inbox: Inbox,
    worker: Worker,
    log: Arc<Log>,
    /// A failure waits for the log to open, so that the log can tell of it.
    enclosure: Result<Arc<dyn Enclosure>, LaunchFailure>,
    command_umask: u32,
    /// From the log's opening until the first process is started.
    opened: Option<Opened>,
    /// From then until no process is left.
    tree: Option<Tree<'a>>,
    /// From then on.
    remains: Option<Remains>,
    /// Ends when the thread that removes the image's container does.
    image_removal: Option<mpsc::Receiver<()>>,
    /// Says whether the outcome was stored, once a write that is taking long has ended.
    storing: Option<mpsc::Receiver<bool>>,
}

impl<'a, M> Driver<'a, M> {
    fn run(mut self) {
        loop {
            self.perform_actions();
            if self.machine.is_done() {
                return;
            }
            if !self.machine.expects_outcome() {
                self.inbox.publish(self.machine.state());
            }
            let deadline = self.machine.next_timeout();
            for input in self.inbox.wait(deadline, self.tree.as_ref().map(Tree::oom_watch)) {
                self.receive(input);
            }
            self.perform_actions();
            if self.machine.next_timeout().is_some_and(|at| at <= Now::read().monotonic) {
                self.catch_up();
                self.machine.handle_timeout(Now::read());
            }
        }
    }

    fn tell(&mut self, event: Event) {
        self.machine.handle_event(event, Now::read());
    }

    fn receive(&mut self, input: Input) {
        match input {
            Input::Event(event) => {
                if event.may_kill() {
                    self.catch_up();
                }
                self.tell(event);
            }
            Input::Log(event) => self.receive_from_log(event),
            Input::ChildEnded => self.reap(),
            Input::ImageStarted(started) => {
                let Some(tree) = &mut self.tree else { return };
                let event = tree
                    .image_started(started)
                    .map_or_else(Event::LaunchFailed, |()| Event::ImageStarted);
                self.tell(event);
                self.reap();
            }
            Input::Spawned(spawned) => {
                let Some(tree) = &mut self.tree else { return };
                let event = tree.spawned(spawned).map_or_else(Event::LaunchFailed, Event::Spawned);
                self.tell(event);
                self.tell(Event::Output(self.log.last_output()));
                self.reap();
            }
            Input::Sampled(sample) => {
                let Some(tree) = &mut self.tree else { return };
                tree.catch_new_members(&sample.members);
                self.check_oom(Seen::Members(&sample.members));
                self.reap();
                self.tell(Event::Sampled {
                    usage: sample.usage.into(),
                    measurement: sample.measurement,
                });
                error_log::limit_size(self.dir);
            }
        }
    }

    fn receive_from_log(&mut self, event: LogEvent) {
        match event {
            LogEvent::Opened(opened) => {
                self.tell(Event::LogOpened);
                self.prepare(opened.account.clone());
                self.opened = Some(opened);
            }
            LogEvent::Failed(failure) => self.tell(Event::LaunchFailed(failure)),
            LogEvent::Output => {
                self.tell(Event::Output(self.log.last_output()));
                error_log::limit_size(self.dir);
            }
            LogEvent::Progress(done) => self.tell(Event::Progress(done)),
            LogEvent::OverLimit(limit) => {
                self.catch_up();
                self.tell(Event::LogOverLimit(limit));
            }
            LogEvent::Diagnosed(diagnosis) => self.tell(Event::Diagnosed(diagnosis)),
            LogEvent::Closed(error) => self.tell(Event::LogClosed(error)),
            LogEvent::Finished => self.tell(Event::LogFinished),
        }
    }

    /// On the worker, since the temporary directory's disk may hang.
    fn prepare(&self, account: Account) {
        let LaunchRecord { spec, placement, .. } = self.record;
        let make = spawn::surroundings(spec, placement.temp_dir(), account);
        let mailbox = self.inbox.mailbox();
        self.worker.run(move || {
            let made = make().map_err(LaunchFailure::of_host);
            mailbox.post(Input::Event(made.map_or_else(Event::LaunchFailed, |()| Event::Prepared)));
        });
    }

    /// Reports what has already happened, which must count before a kill that is decided now.
    fn catch_up(&mut self) {
        self.tell(Event::Output(self.log.last_output()));
        self.reap();
        self.check_oom(Seen::Nothing);
    }

    fn reap(&mut self) {
        let Some(tree) = &mut self.tree else { return };
        let Some(exit) = tree.reap() else { return };
        #[cfg(windows)]
        if let Some(failure) = spawn::failure_behind(exit) {
            return self.tell(Event::LaunchFailed(failure));
        }
        let largest = tree.enclosure().reaped_usage().largest;
        let remaining = tree.describe();
        // The kernel counts an OOM kill before it signals, so one that caused this exit shows now.
        self.check_oom(Seen::Exit { exit, largest });
        self.tell(Event::LeaderExited { exit, remaining });
    }

    fn check_oom(&mut self, seen: Seen<'_>) {
        if let Some(kill) = self.tree.as_mut().and_then(|tree| tree.check_oom(seen)) {
            self.tell(Event::Output(self.log.last_output()));
            self.tell(Event::Kill { kill, skip_grace: true });
        }
    }

    /// Does all that the machine asks for, and tells it if that has left no process.
    fn perform_actions(&mut self) {
        loop {
            while let Some(action) = self.machine.poll_action(Now::read()) {
                self.perform(action);
            }
            if !self.machine.awaits_empty_tree() || !self.tree.as_ref().is_none_or(Tree::is_empty) {
                return;
            }
            let usage;
            (usage, self.remains) = self.tree.take().map(Tree::finish).unzip();
            self.tell(Event::Output(self.log.last_output()));
            self.tell(Event::TreeEmpty(usage.unwrap_or_default().into()));
        }
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::ReadStoredKill => {
                let dir = self.dir.clone();
                let read = move || dir.kill().read().ok().flatten();
                // Nothing starts on a guess. A tree's supervisor sends a kill that is missed here.
                let kill = if self.tree.is_some() { on_state_disk(read).flatten() } else { read() };
                if let Some(kill) = kill {
                    self.tell(Event::StoredKill(kill));
                }
            }
            Action::StoreKill(kill) => self.store_kill(kill),
            Action::Start(step, oom_score_adj) => {
                if let Err(failure) = self.start(step, oom_score_adj) {
                    self.tell(Event::LaunchFailed(failure));
                }
            }
            Action::LockMemory => pressure::lock_keeper_memory(),
            Action::CloseLog(outcome) => self.log.close(*outcome),
            Action::Tidy(ending) => self.tidy(*ending),
            Action::CloseEnclosure => self.close_enclosure(),
            // The supervisor tries too, and logs a failure.
            Action::RemoveEnclosure => drop(self.record.placement.remove_enclosure()),
            Action::AbandonLog => self.log.abandon(),
            Action::StoreOutcome(outcome) => self.store_outcome(*outcome),
            Action::Disconnect => {
                error_log::close();
                self.inbox.publish(self.machine.state());
                self.inbox.close();
            }
            Action::CheckDaemons => {
                let found = self.daemons().map_or(Daemons::Gone, |daemons| daemons.check(self.dir));
                self.tell(Event::Daemons(found));
            }
            Action::StopDaemons { force } => self.daemons().into_iter().for_each(|d| d.stop(force)),
            Action::KillLeftovers(ids) => {
                self.tree.iter().for_each(|tree| tree.kill_leftovers(&ids, &self.worker));
            }
            Action::RemoveFiles => {
                if self.daemons().is_some() {
                    let _ = self.record.placement.release();
                }
                // The supervisor tries too, and logs a failure.
                let _ = self.record.placement.remove_files();
                if let Some(removal) = self.image_removal.take() {
                    let _ = removal.recv();
                }
            }
            Action::Tree(action) => {
                let event = self.tree.as_mut().and_then(|tree| tree.perform(action, &self.worker));
                if let Some(event) = event {
                    self.receive(Input::Event(event));
                }
            }
        }
    }

    fn daemons(&self) -> Option<&SharedDaemons> {
        self.remains.as_ref()?.daemons.as_ref()
    }

    fn tidy(&mut self, ending: Ending) {
        if let Some(note) = self.daemons().and_then(SharedDaemons::describe) {
            self.tell(Event::Note(note));
        }
        match &self.remains {
            Some(left) => {
                left.tidy(self.record, self.dir, ending, &self.worker, self.inbox.mailbox())
            }
            None => self.tell(Event::Tidied(Vec::new())),
        }
    }

    fn close_enclosure(&mut self) {
        // The tree's namespaces, and its own shared memory with them, end with this thread.
        self.worker.stop();
        // Shared daemons keep their image, and on Windows their job object.
        let is_done = self.daemons().is_none();
        if let (Ok(enclosure), true) = (&self.enclosure, is_done) {
            enclosure.close();
        }
        if is_done && self.record.placement.engine.is_some() {
            self.remove_image();
        }
    }

    /// On a thread that no outcome waits for. The supervisor's sweep removes what this cannot.
    fn remove_image(&mut self) {
        let placement = self.record.placement.clone();
        let (running, removal) = mpsc::channel();
        self.image_removal = Some(removal);
        let _ = spawn_thread("fw-image", move || {
            let _running = running;
            if placement.release().inspect_err(error_log::print).is_err() {
                let _ = placement.keep_releasing();
            }
        });
    }

    /// On a thread, so that a supervisor hears of the outcome although the state disk hangs.
    fn store_outcome(&mut self, outcome: Outcome) {
        let dir = self.dir.clone();
        // A supervisor that has the outcome removes the directory, to let this keeper go.
        let store = move || dir.outcome().write(&outcome).is_ok() || !dir.path().exists();
        let (storing, timeout) = match self.storing.take() {
            Some(earlier) => (earlier, Duration::ZERO),
            None => {
                let (answer, storing) = mpsc::channel();
                let work = move || _ = answer.send(store());
                spawn_thread("fw-outcome", work.clone()).unwrap_or_else(|_| work());
                (storing, OUTCOME_TIMEOUT)
            }
        };
        match storing.recv_timeout(timeout) {
            Ok(true) => self.tell(Event::OutcomeStored),
            Err(RecvTimeoutError::Timeout) => self.storing = Some(storing),
            Ok(false) | Err(RecvTimeoutError::Disconnected) => {}
        }
    }

    fn store_kill(&self, kill: Kill) {
        let record = self.dir.kill();
        let mailbox = self.inbox.mailbox();
        self.worker.run(move || {
            // A disk that is full does not stop the kill.
            if record.read().ok().flatten().as_ref() != Some(&kill) {
                let _ = record.write(&kill);
            }
            mailbox.post(Input::Event(Event::KillStored));
        });
    }

    fn start(&mut self, step: Step, oom_score_adj: i32) -> Result<(), LaunchFailure> {
        if let Some(Opened { account, output, inode, created }) = self.opened.take() {
            let context = Context {
                spec: &self.record.spec,
                dir: self.dir,
                marker: &self.record.placement.name,
                enclosure: self.enclosure.clone()?,
                umask: self.command_umask,
                temp_dir: self.record.placement.temp_dir(),
                oom_score_adj,
                image: None,
                account,
            };
            self.tree = Some(Tree::begin(context, output, inode, created, self.inbox.mailbox())?);
        }
        let Some(tree) = &mut self.tree else { return Ok(()) };
        tree.start(step, oom_score_adj, &self.worker)
    }
}

//! The processes of an attempt: starting, reaping, signalling and listing them.

use std::{
    cmp::Reverse,
    ffi::OsString,
    io::{self, PipeWriter},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::SystemTime,
};

use super::{
    daemons::SharedDaemons,
    exports::Exports,
    inbox::{Input, Mailbox},
    machine::{Activity, Event, Leftover, Step, TreeAction},
    measure::{Meter, Sampler},
    members::Members,
    spawn::{self, Child, Context, Spawn},
    suspension::Suspension,
    tidy::Remains,
    worker::{Worker, spawn_thread},
};
use crate::{
    Exit, Image, Kill, LaunchFailure, LaunchFault, ProcessUsage, SharedMemory, Uptime, Usage,
    containment::{Enclosure, OomWatch, Seen},
    image,
    process::{self, Process, ProcessId},
    shared_memory::Listing,
    store::Started,
    temp_dir::TempDir,
};

/// How many processes the evidence of a hang describes.
const MAX_WAITS: usize = 8;

/// The process whose end decides what comes next: the prolog's first, then the command's.
enum Leader {
    /// The engine is at work. The flag tells it to give up.
    StartingImage(Arc<AtomicBool>),
    Spawning,
    Running(Child),
    Gone,
}

pub(super) struct Tree<'a> {
    context: Context<'a>,
    mailbox: Mailbox,
    members: Arc<Members>,
    sampler: Sampler,
    shared_memory: Option<Listing>,
    oom: Box<dyn OomWatch>,
    /// The score has changed since the last sample.
    is_score_new: bool,
    log_pipe: u64,
    /// The keeper's own end of the log's pipe, until the command has it.
    output: Option<PipeWriter>,
    /// While the prolog runs.
    exports: Option<Exports>,
    exported: Vec<(OsString, OsString)>,
    leader: Leader,
    has_children: bool,
    /// That of the leader, which began it.
    session: Option<u32>,
    has_been_killed: bool,
    suspension: Suspension,
}

impl<'a> Tree<'a> {
    /// Records that processes are about to be started, so that no later keeper starts them again.
    pub(super) fn begin(
        context: Context<'a>,
        output: PipeWriter,
        log_inode: u64,
        log_created: Option<SystemTime>,
        mailbox: Mailbox,
    ) -> Result<Self, LaunchFailure> {
        let started = Started {
            at: SystemTime::now(),
            uptime: Some(Uptime::now()),
            log_inode,
            log_created,
            shared_memory: Listing::read(context.spec),
        };
        context.dir.started().write(&started).map_err(LaunchFailure::of_host)?;

        let limits = &context.spec.limits;
        let samples = mailbox.clone();
        let on_sample = move |sample| samples.post(Input::Sampled(Box::new(sample)));
        let temp_dir = context.temp_dir.as_ref().map(TempDir::path);
        let notes = mailbox.clone();
        let note = move |note| notes.post(Input::Event(Event::Note(note)));
        let daemon_names = context.spec.shared_daemons.clone();
        let members = Arc::new(Members::new(context.enclosure.clone(), daemon_names, note));
        let meter = Meter::new(members.clone(), limits.memory, temp_dir);
        let sampler = Sampler::start(meter, on_sample);
        Ok(Self {
            members,
            shared_memory: started.shared_memory,
            sampler: sampler.map_err(spawn_failure)?,
            oom: context.enclosure.watch_oom(limits, context.oom_score_adj),
            is_score_new: false,
            log_pipe: spawn::pipe_inode(&output),
            output: Some(output),
            exports: None,
            exported: Vec::new(),
            leader: Leader::Gone,
            has_children: false,
            session: None,
            has_been_killed: false,
            suspension: Suspension::None,
            context,
            mailbox,
        })
    }

    /// Has `worker` spawn the step, which can hang on a share. It posts [`Input::Spawned`].
    pub(super) fn start(
        &mut self,
        step: Step,
        oom_score_adj: i32,
        worker: &Worker,
    ) -> Result<(), LaunchFailure> {
        self.context.oom_score_adj = oom_score_adj;
        if let (Step::Image, Some(image)) = (step, &self.context.spec.image) {
            return self.start_image(image).map_err(spawn_failure);
        }
        let launch = self.prepare(step).map_err(spawn_failure)?;
        self.leader = Leader::Spawning;
        self.members.set_leader(None);
        self.has_children = true;
        let mailbox = self.mailbox.clone();
        let leader_record = self.context.dir.leader();
        worker.run(move || {
            let exits = mailbox.clone();
            let spawned = launch.spawn(move || exits.post(Input::ChildEnded));
            if let Some(leader) = spawned.as_ref().ok().and_then(|child| Process::read(child.pid()))
            {
                // It may fail: this is only one of several ways to find the tree if this keeper dies.
                let _ = leader_record.write(&leader.id);
            }
            mailbox.post(Input::Spawned(spawned));
        });
        Ok(())
    }

    /// On a thread of its own, since the worker must stay free to record a kill. It posts [`Input::ImageStarted`].
    fn start_image(&mut self, image: &Image) -> io::Result<()> {
        let Context { spec, dir, marker, account, temp_dir, .. } = &self.context;
        let is_cancelled = Arc::<AtomicBool>::default();
        let start = image::Start {
            image: image.clone(),
            name: (*marker).into(),
            account: account.clone(),
            home: spec.env.get("HOME").map(Into::into),
            // Not the state directory if it can be helped, since that may be full.
            own_dir: temp_dir.as_ref().map_or(dir.path(), TempDir::outer).into(),
            temp_dir: temp_dir.as_ref().map(TempDir::path),
            shares_hosts_shm: spec.shared_memory != SharedMemory::Private,
            log: self.output.as_ref().ok_or(io::ErrorKind::BrokenPipe)?.try_clone()?,
            is_cancelled: is_cancelled.clone(),
        };
        let mailbox = self.mailbox.clone();
        spawn_thread("fw-image", move || {
            let started = image::start(&start);
            drop(start);
            mailbox.post(Input::ImageStarted(started));
        })?;
        self.leader = Leader::StartingImage(is_cancelled);
        self.has_children = true;
        Ok(())
    }

    pub(super) fn image_started(
        &mut self,
        started: Result<image::Started, LaunchFailure>,
    ) -> Result<(), LaunchFailure> {
        self.leader = Leader::Gone;
        self.context.image = Some(started?);
        Ok(())
    }

    fn prepare(&mut self, step: Step) -> io::Result<Spawn> {
        let output = self.output.take().ok_or(io::ErrorKind::BrokenPipe)?;
        match (step, &self.context.spec.prolog) {
            (Step::Prolog, Some(prolog)) => {
                self.output = Some(output.try_clone()?);
                let exports = self.exports.insert(Exports::new(self.context.dir)?);
                spawn::prolog(&self.context, prolog, output, &[exports.variable()])
            }
            _ => spawn::command(&self.context, output, &self.exported),
        }
    }

    /// Takes the result of [`start`](Self::start), and returns the new leader's pid.
    pub(super) fn spawned(
        &mut self,
        spawned: Result<Child, LaunchFailure>,
    ) -> Result<u32, LaunchFailure> {
        self.leader = Leader::Gone;
        let child = spawned?;
        let pid = child.pid();
        self.leader = Leader::Running(child);
        self.session = Some(pid);
        self.members.set_leader(Some(pid));
        self.sampler.begin();
        Ok(pid)
    }

    /// Reaps every child that has ended, and returns the leader's exit if it is among them.
    pub(super) fn reap(&mut self) -> Option<Exit> {
        let reaped = match &mut self.leader {
            // A failed spawn reaps its own child, and so does each call of the engine.
            Leader::Spawning | Leader::StartingImage(_) => return None,
            Leader::Running(child) => spawn::reap(Some(child)),
            Leader::Gone => spawn::reap(None),
        };
        self.has_children = reaped.has_children;
        if reaped.leader_exit.is_some() {
            self.leader = Leader::Gone;
        }
        reaped.leader_exit
    }

    /// Returns the answer, for an action that has one.
    pub(super) fn perform(&mut self, action: TreeAction, worker: &Worker) -> Option<Event> {
        if let (Leader::StartingImage(is_cancelled), TreeAction::Kill | TreeAction::KillHarder) =
            (&self.leader, action)
        {
            is_cancelled.store(true, Relaxed);
            return None;
        }
        match action {
            TreeAction::Pause => self.suspension.begin(&self.members),
            TreeAction::Resume => self.suspension.end(&self.members),
            TreeAction::ResumeAgain => self.suspension.resume_again(),
            TreeAction::AskToStop => {
                let members = self.members.list_all();
                self.warn_clients(&members, worker);
                self.enclosure().ask_to_stop(&members);
            }
            TreeAction::Kill => self.kill(worker),
            TreeAction::KillHarder => {
                self.members.list_all().iter().for_each(Process::kill);
                return Some(Event::Survivors(self.describe()));
            }
            TreeAction::ReadExports => match self.exports.take()?.read() {
                Ok(exported) => self.exported = exported,
                Err(why) => return Some(Event::BadExports(why.to_string())),
            },
            TreeAction::Measure(number) => self.sampler.ask(number),
            TreeAction::SetOomScore(score) => {
                self.context.oom_score_adj = score;
                self.is_score_new = true;
                let members = self.members.list();
                self.set_oom_score(&members);
                // An inferred kill is judged by the score, and may come before the next sample.
                return self.check_oom(Seen::Members(&members)).map(oom_event);
            }
            TreeAction::CheckOom => return self.check_oom(Seen::Nothing).map(oom_event),
            TreeAction::CheckActivity => return Some(Event::Activity(self.activity())),
            TreeAction::CheckLeftovers => return Some(Event::Leftovers(self.leftovers())),
        }
        None
    }

    fn kill(&mut self, worker: &Worker) {
        let members = self.members.list();
        if !std::mem::replace(&mut self.has_been_killed, true) {
            self.warn_clients(&members, worker);
        }
        // A daemon need not have left the leader's group.
        if let (Leader::Running(leader), false) = (&self.leader, self.members.has_spared_a_daemon())
        {
            leader.kill_group();
        }
        self.members.kill(&members);
    }

    pub(super) fn kill_leftovers(&self, ids: &[ProcessId], worker: &Worker) {
        let mut chosen = self.members.list_all();
        chosen.retain(|member| ids.contains(&member.id));
        self.warn_clients(&chosen, worker);
        chosen.iter().for_each(Process::kill);
    }

    /// Before the signal, since a frame that loses its daemon may end at once.
    #[cfg_attr(windows, expect(unused_variables, reason = "only Linux shows connections"))]
    fn warn_clients(&self, doomed: &[Process], worker: &Worker) {
        #[cfg(unix)]
        if let Some(connections) = super::clients::Connections::of(doomed) {
            let own_log = self.context.spec.log.path.display().to_string();
            worker
                .run_within(crate::store::KILL_RECORD_TIMEOUT, move || connections.warn(&own_log));
        }
    }

    /// A member that was forking at the time has missed a pause, or a new score.
    pub(super) fn catch_new_members(&mut self, members: &[Process]) {
        self.suspension.extend_to(members);
        if self.is_score_new {
            self.set_oom_score(members);
            self.is_score_new = false;
        }
    }

    fn set_oom_score(&self, members: &[Process]) {
        let score = self.context.oom_score_adj.max(spawn::usual_oom_score_adj());
        for member in members {
            member.set_oom_score_adj(score);
        }
    }

    fn activity(&self) -> Activity {
        let members = self.members.list();
        let counters = |p: &Process| (p.id, p.user_time + p.system_time, p.bytes_moved());
        Activity {
            counters: members.iter().map(counters).collect(),
            waits: members.iter().take(MAX_WAITS).map(Process::describe_wait).collect(),
        }
    }

    /// Largest first.
    fn leftovers(&self) -> Vec<Leftover> {
        #[cfg(unix)]
        let sockets = std::cell::LazyCell::new(process::SocketTable::read);
        let describe = |process: &Process| {
            let streams = process.streams(self.log_pipe);
            Leftover {
                id: process.id,
                usage: process.describe(process.memory().rss),
                cpu_time: process.user_time + process.system_time,
                is_active: process.is_active(),
                writes: process.writes(),
                is_in_session: process.session() == self.session,
                #[cfg(unix)]
                listens: streams.sockets.iter().any(|socket| sockets.listens(*socket)),
                #[cfg(windows)]
                listens: false,
                streams,
            }
        };
        let mut leftovers: Vec<_> = self.members.list_all().iter().map(describe).collect();
        leftovers.sort_by_key(|leftover| Reverse(leftover.usage.rss));
        leftovers
    }

    /// Also notices a container that was stopped, which must count before an exit in the same way.
    pub(super) fn check_oom(&mut self, seen: Seen<'_>) -> Option<Kill> {
        self.oom.check(seen).or_else(|| self.context.image.as_ref()?.check_stopped())
    }

    pub(super) fn oom_watch(&self) -> &dyn OomWatch {
        &*self.oom
    }

    pub(super) fn enclosure(&self) -> &dyn Enclosure {
        &*self.context.enclosure
    }

    pub(super) fn describe(&self) -> Vec<ProcessUsage> {
        process::describe(&self.members.list())
    }

    pub(super) fn is_empty(&self) -> bool {
        if self.members.has_spared_a_daemon() {
            return matches!(self.leader, Leader::Gone) && self.members.list_all().is_empty();
        }
        !self.has_children && self.members.list().is_empty()
    }

    /// The totals of a tree that is empty, and what it has left.
    pub(super) fn finish(self) -> (Usage, Remains) {
        let usage = self.sampler.finish();
        let daemons = SharedDaemons::left_by(self.members);
        (usage, Remains { shared_memory: self.shared_memory, daemons })
    }
}

fn oom_event(kill: Kill) -> Event {
    Event::Kill { kill, skip_grace: true }
}

/// An error of the system's is the host's fault. Any other is about what the spec says.
fn spawn_failure(error: io::Error) -> LaunchFailure {
    match error.raw_os_error() {
        Some(_) => LaunchFailure::of_host(error),
        None => LaunchFailure::new(LaunchFault::SpawnFailed, error),
    }
}

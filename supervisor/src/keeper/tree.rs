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
    exports::Exports,
    inbox::{Input, Mailbox},
    machine::{Activity, Event, Leftover, Step, TreeAction},
    measure::{Meter, Sampler},
    spawn::{self, Child, Context, Spawn},
    suspension::Suspension,
    worker::{Worker, spawn_thread},
};
use crate::{
    Exit, Image, Kill, LaunchFailure, LaunchFault, ProcessUsage, Uptime, Usage,
    containment::{Container, OomWatch, Seen},
    image,
    process::{self, Process},
    store::Started,
    temp_dir::TempDir,
};

/// How many processes the evidence of a hang describes.
const MAX_WAITS: usize = 8;

/// The process whose end decides what comes next: the prolog's first, then the command's.
enum Leader {
    /// The runtime is at work. The flag tells it to give up.
    StartingImage(Arc<AtomicBool>),
    Spawning,
    Running(Child),
    Gone,
}

pub(super) struct Tree<'a> {
    context: Context<'a>,
    mailbox: Mailbox,
    sampler: Sampler,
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
    suspension: Option<Suspension>,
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
        let started =
            Started { at: SystemTime::now(), uptime: Some(Uptime::now()), log_inode, log_created };
        context.dir.started().write(&started).map_err(LaunchFailure::of_host)?;

        let limits = &context.spec.limits;
        let samples = mailbox.clone();
        let on_sample = move |sample| samples.post(Input::Sampled(Box::new(sample)));
        let temp_dir = context.temp_dir.as_ref().map(TempDir::path);
        let meter = Meter::new(context.container.clone(), limits.memory, temp_dir);
        let sampler = Sampler::start(meter, on_sample);
        Ok(Self {
            sampler: sampler.map_err(spawn_failure)?,
            oom: context.container.watch_oom(limits, context.oom_score_adj),
            is_score_new: false,
            log_pipe: spawn::pipe_inode(&output),
            output: Some(output),
            exports: None,
            exported: Vec::new(),
            leader: Leader::Gone,
            has_children: false,
            suspension: None,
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
        if_first: Option<spawn::Entered>,
    ) -> Result<(), LaunchFailure> {
        self.context.oom_score_adj = oom_score_adj;
        let make_surroundings = if_first.map(|entered| spawn::surroundings(&self.context, entered));
        let surround =
            move || make_surroundings.map_or(Ok(()), |make| make().map_err(LaunchFailure::of_host));
        if let (Step::Image, Some(image)) = (step, &self.context.spec.image) {
            return self.start_image(image, surround).map_err(spawn_failure);
        }
        let launch = self.prepare(step).map_err(spawn_failure)?;
        self.leader = Leader::Spawning;
        self.has_children = true;
        let mailbox = self.mailbox.clone();
        let leader_record = self.context.dir.leader();
        worker.run(move || {
            let exits = mailbox.clone();
            let spawned =
                surround().and_then(|()| launch.spawn(move || exits.post(Input::ChildEnded)));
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
    fn start_image(
        &mut self,
        image: &Image,
        surround: impl FnOnce() -> Result<(), LaunchFailure> + Send + 'static,
    ) -> io::Result<()> {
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
            shares_hosts_shm: spawn::shares_hosts_shm(spec),
            log: self.output.as_ref().ok_or(io::ErrorKind::BrokenPipe)?.try_clone()?,
            is_cancelled: is_cancelled.clone(),
        };
        let mailbox = self.mailbox.clone();
        spawn_thread("fw-image", move || {
            let started = surround().and_then(|()| image::start(&start));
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
        self.sampler.begin();
        Ok(pid)
    }

    /// Reaps every child that has ended, and returns the leader's exit if it is among them.
    pub(super) fn reap(&mut self) -> Option<Exit> {
        let reaped = match &mut self.leader {
            // A failed spawn reaps its own child, and so does each call of the runtime.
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
    pub(super) fn perform(&mut self, action: TreeAction) -> Option<Event> {
        if let (Leader::StartingImage(is_cancelled), TreeAction::Kill | TreeAction::KillHarder) =
            (&self.leader, action)
        {
            is_cancelled.store(true, Relaxed);
            return None;
        }
        match action {
            TreeAction::Pause => self.suspension = Some(Suspension::begin(self.container())),
            TreeAction::Resume => self.suspension.take()?.end(self.container()),
            TreeAction::AskToStop => self.container().ask_to_stop(),
            TreeAction::Kill => {
                if let Leader::Running(leader) = &self.leader {
                    leader.kill_group();
                }
                self.container().kill();
            }
            TreeAction::KillHarder => {
                self.container().kill_harder();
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
                let members = self.container().members();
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

    /// A member that was forking at the time has missed a pause, or a new score.
    pub(super) fn catch_new_members(&mut self, members: &[Process]) {
        if let Some(suspension) = &mut self.suspension {
            suspension.extend_to(members);
        }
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
        let members = self.container().members();
        let counters = |p: &Process| (p.id, p.user_time + p.system_time, p.bytes_moved());
        Activity {
            counters: members.iter().map(counters).collect(),
            waits: members.iter().take(MAX_WAITS).map(Process::describe_wait).collect(),
        }
    }

    /// Largest first.
    fn leftovers(&self) -> Vec<Leftover> {
        let describe = |process: &Process| Leftover {
            id: process.id,
            usage: process.describe(process.memory().rss),
            cpu_time: process.user_time + process.system_time,
            is_active: process.is_active(),
            writes: process.writes(),
            outputs: process.outputs(self.log_pipe),
        };
        let mut leftovers: Vec<_> = self.container().members().iter().map(describe).collect();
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

    pub(super) fn container(&self) -> &dyn Container {
        &*self.context.container
    }

    pub(super) fn describe(&self) -> Vec<ProcessUsage> {
        process::describe(&self.container().members())
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.has_children && self.container().members().is_empty()
    }

    /// The totals of a tree that is empty.
    pub(super) fn finish(self) -> Usage {
        self.sampler.finish()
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

//! Containment in a job object.

use std::{
    env, io,
    os::windows::process::CommandExt,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use super::{commit::CommitWatch, members::SharedMembers};
use crate::{
    Bytes, Kill, KillCause, Limits,
    containment::{Enclosure, EnclosureEvent, MARKER, OomWatch, ReapedUsage, Seen},
    process::Process,
    win32::{
        job::{Job, Message},
        process::{CREATE_NO_WINDOW, CREATE_SUSPENDED, Handle},
        processors,
    },
};

#[derive(Clone)]
pub(super) struct JobObject {
    job: Arc<Job>,
    members: Arc<SharedMembers>,
    limit: Option<Bytes>,
    max_processes: Option<u32>,
    has_refused_a_process: Arc<AtomicBool>,
    allows_breakaway: bool,
}

/// Puts a process that never runs in a job. That fails below a job that allows no nesting.
/// `marker` lets a successor find the process, if this one dies before it has killed it.
pub(super) fn probe(marker: &str) -> io::Result<()> {
    let mut child = Command::new(env::current_exe()?)
        .env(MARKER, marker)
        .creation_flags(CREATE_SUSPENDED | CREATE_NO_WINDOW)
        .spawn()?;
    let assigned = Job::new(None, false).and_then(|job| job.assign(&Handle::of_child(&child)?));
    let _ = child.kill();
    assigned
}

impl JobObject {
    pub(super) fn new(
        limits: &Limits,
        on_event: impl Fn(EnclosureEvent) + Send + 'static,
    ) -> io::Result<Self> {
        let limit = limits.memory;
        let enclosure = Self {
            job: Job::new(limits.tasks, limits.allows_breakaway)?.into(),
            members: Arc::default(),
            limit,
            max_processes: limits.tasks,
            has_refused_a_process: Arc::default(),
            allows_breakaway: limits.allows_breakaway,
        };
        let listener = enclosure.clone();
        enclosure.job.listen(move |message| match message {
            // At once, so that a brief process is counted too.
            Message::Joined(pid) => listener.add_member(pid),
            Message::Left => on_event(EnclosureEvent::MemberEnded),
            Message::OverLimit => on_event(EnclosureEvent::OomAlarm),
            Message::TooManyProcesses => listener.has_refused_a_process.store(true, Relaxed),
        })?;
        // Memory is committed before it is resident, so this has the tree measured in good time.
        // Where it is refused, the keeper's samples enforce the limit alone.
        if let Some(limit) = limit {
            let _ = enclosure.job.warn_above(limit);
        }
        // Remote Desktop's fair share scheduling refuses this, and the tree runs without it.
        if let Some(share) = limits.cpu_share.filter(|_| !limits.low_priority) {
            let cpus = f64::from(processors::count());
            let _ = enclosure.job.set_cpu_share(f64::from(share) / 100.0 / cpus);
        }
        // With one group each process gets an affinity of its own, which it can change again.
        if processors::has_several_groups() && !limits.cpus.is_empty() {
            // Not worth failing for: a job above this one may allow other CPUs.
            let _ = enclosure.job.set_affinity(&limits.cpus);
        }
        Ok(enclosure)
    }

    fn add_member(&self, pid: u32) {
        let mut known = self.members.lock();
        // The id may have gone to an unrelated process since the job named it.
        if known.find(pid).is_none()
            && let Some(process) = Process::read(pid).filter(|found| self.job.holds(&found.handle))
        {
            known.add(process);
        }
    }
}

impl Enclosure for JobObject {
    fn admit(&self, process: Process) -> io::Result<()> {
        self.job.assign(&process.handle)?;
        self.members.lock().add_leader(process);
        Ok(())
    }

    fn allows_breakaway(&self) -> bool {
        self.allows_breakaway
    }

    fn members(&self) -> Vec<Process> {
        // In this order, so that a process cannot start another and end between the two.
        let ended = self.members.lock().ended();
        self.job.pids().into_iter().for_each(|pid| self.add_member(pid));
        self.members.lock().refresh(&ended)
    }

    fn reached_task_limit(&self) -> Option<u32> {
        self.max_processes.filter(|_| self.has_refused_a_process.load(Relaxed))
    }

    fn watch_oom(&self, _limits: &Limits, _oom_score_adj: i32) -> Box<dyn OomWatch> {
        Box::new(MemoryWatch { enclosure: self.clone(), commit: CommitWatch::default() })
    }

    fn reaped_usage(&self) -> ReapedUsage {
        self.members.lock().reaped_usage
    }

    fn ask_to_stop(&self, _members: &[Process]) {
        self.members.lock().send_break();
    }

    fn kill(&self) {
        self.job.terminate();
    }

    /// For a member that has shut even its own account out, and so was never listed.
    fn close(&self) {
        self.job.terminate();
    }
}

struct MemoryWatch {
    enclosure: JobObject,
    commit: CommitWatch,
}

impl OomWatch for MemoryWatch {
    fn check(&mut self, seen: Seen<'_>) -> Option<Kill> {
        // A sample is checked against the limit anyway.
        let over_limit = matches!(seen, Seen::Nothing).then(|| self.over_limit()).flatten();
        over_limit.or_else(|| self.commit.check(seen))
    }
}

impl MemoryWatch {
    /// The job counts what is committed, a GPU's memory included, so that is only a reason to look.
    fn over_limit(&self) -> Option<Kill> {
        let enclosure = &self.enclosure;
        let limit = enclosure.limit.filter(|limit| enclosure.job.peak_commit() > *limit)?;
        let resident: Bytes = enclosure.members().iter().map(|member| member.memory().rss).sum();
        (resident > limit).then(|| {
            let evidence = format!("the frame held {resident}, over its limit of {limit}");
            Kill::new(KillCause::MemoryLimit, "the frame's job object", evidence)
        })
    }
}

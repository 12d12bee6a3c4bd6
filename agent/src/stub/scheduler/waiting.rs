//! Saying why a job's frames wait.

use std::time::Duration;

use super::{Entry, News, Scheduler, booking::Demand, host::Ownership, tell};
use crate::{
    model::memory::forecast::Estimate,
    stub::gist,
    text::{count, excerpt},
};

/// Followers are told of a wait once it has lasted this long.
const TELL_AFTER: Duration = Duration::from_secs(2);
const MAX_HOSTS_NAMED: usize = 8;

/// What a job has waited for.
#[derive(Default)]
pub(super) struct Waits {
    pub(super) for_memory: Duration,
    /// For how long none of its frames has run.
    idle: Duration,
    /// The gist of what was last told of that.
    told: String,
}

impl Scheduler {
    /// For people. Empty if the job's frames wait for nothing but cores or GPUs.
    pub(in crate::stub) fn why_waiting(&self, job_id: &str) -> String {
        let Some(job) = self.jobs.iter().find(|job| job.queue.job.id == job_id) else {
            return String::new();
        };
        let is_idle = job.queue.tally.running == 0 && job.queue.has_waiting();
        self.wait_for_memory(job)
            .or_else(|| self.wait_for_hosts().filter(|_| is_idle))
            .unwrap_or_default()
    }

    /// A sentence for each agent that takes no frames, up to a bound.
    pub(super) fn troubles(&self) -> Vec<String> {
        let silent = self.unreachable.iter().map(|(at, (why, _))| (at, "does not answer", why));
        let answering = self.hosts.iter().filter(|(at, _)| !self.unreachable.contains_key(at));
        let others = answering.filter_map(|(at, host)| match (&host.ownership, &host.hold) {
            (Ownership::Refused(why), _) => Some((at, "is not ours to use", why)),
            (_, hold) => hold.as_ref().map(|why| (at, "takes no frames", why)),
        });
        let mut all = silent.chain(others);
        let sentence =
            |(at, what, why): (_, _, &String)| format!("Agent {at} {what}: {}.", excerpt(why, 500));
        let mut told: Vec<_> = all.by_ref().take(MAX_HOSTS_NAMED).map(sentence).collect();
        told.extend(Some(all.count()).filter(|n| *n > 0).map(|n| format!("So do {n} more.")));
        told
    }

    fn wait_for_hosts(&self) -> Option<String> {
        let ready = self.hosts.values().filter(|host| host.ownership == Ownership::Ours).count();
        let lacking = self.hosts_awaited.max(1).saturating_sub(ready);
        let lacking =
            (lacking > 0).then(|| format!("The stub is waiting for {}.", count(lacking, "agent")));
        let refused = self.refusal.iter().map(|why| format!("It has refused an agent: {why}."));
        let all: Vec<_> = lacking.into_iter().chain(refused).chain(self.troubles()).collect();
        (!all.is_empty()).then(|| all.join(" "))
    }

    /// Whether some host has cores for a frame of the job that it does not get for want of memory.
    fn waits_for_memory(&self, Entry { queue, estimate, on_trial, .. }: &Entry) -> bool {
        if !queue.has_waiting() || self.hosts_awaited > 0 {
            return false;
        }
        let demand = Demand::new(queue, *estimate, on_trial, self.hosts.values());
        let largest = queue.retries.iter().max_by_key(|task| task.memory);
        let needs = largest.map_or(queue.needs(), |task| queue.needs_of(task));
        let mut open = self.hosts.iter().filter(|(_, host)| host.has_room(needs.without_memory()));
        open.any(|(at, host)| !demand.fits(at, host, needs))
    }

    fn wait_for_memory(&self, job: &Entry) -> Option<String> {
        let each = match job.estimate {
            _ if !self.waits_for_memory(job) => return None,
            _ if !job.queue.job.is_forecast() => {
                format!("each asks for {}", job.queue.needs().memory)
            }
            Estimate::Known(size) => format!("each is forecast to need {size}"),
            _ => {
                "none has passed yet, so the forecast goes by how those that run are growing".into()
            }
        };
        let waiting = job.queue.waiting() as usize;
        let verb = if waiting == 1 { "waits" } else { "wait" };
        Some(format!("{} {verb} for memory: {each}.", count(waiting, "frame")))
    }

    /// `gap` is the time since the last call.
    pub(super) fn tell_of_waits(&mut self, gap: Duration) {
        let for_hosts = self.wait_for_hosts();
        for at in 0..self.jobs.len() {
            let Some(for_memory) = self.jobs.get(at).map(|job| self.wait_for_memory(job)) else {
                return;
            };
            let Some(Entry { queue, waits, .. }) = self.jobs.get_mut(at) else { return };
            let before = waits.for_memory;
            waits.for_memory += if for_memory.is_some() { gap } else { Duration::ZERO };
            waits.idle = if queue.tally.running == 0 { waits.idle + gap } else { Duration::ZERO };

            let for_memory =
                for_memory.filter(|_| before < TELL_AFTER && waits.for_memory >= TELL_AFTER);
            let for_hosts = for_hosts
                .as_ref()
                .filter(|why| waits.idle >= TELL_AFTER && gist(why) != waits.told);
            for_hosts.iter().for_each(|why| waits.told = gist(why));
            let notes = for_memory
                .into_iter()
                .chain(for_hosts.map(|why| format!("No frame can start. {why}")));
            self.actions.extend(notes.map(|note| tell(queue, News::Note(note))));
        }
    }
}

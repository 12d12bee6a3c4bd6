//! The driver's side of a booking: its launch, and the look at its ending.

use std::{sync::Arc, time::Duration};

use framewarden_proto::v1;
use framewarden_supervisor::LogSpec;
use tokio::{
    sync::{oneshot, watch},
    task::JoinHandle,
    time::timeout,
};

use super::Driver;
use crate::{
    model::Key,
    net::{Address, Channel},
    stub::{
        Job, calls,
        completion::Completion,
        event::Event,
        journal,
        outputs::Outputs,
        record::{Booked, Record},
        request,
        scheduler::Booking,
    },
};

/// After this an ending is told with the path that its log had.
const LOG_MOVE_WAIT: Duration = Duration::from_secs(5);

/// What the driver keeps for a booking, and ends with it.
pub(super) struct Underway {
    host: Address,
    job: Arc<Job>,
    calls: Vec<JoinHandle<()>>,
    pub(super) outputs: Option<Outputs>,
    is_cancelled: watch::Sender<bool>,
    /// The attempt's id, once its agent has an ending that waits to be acknowledged.
    unacknowledged: Option<String>,
}

impl Driver {
    pub(super) fn track(&mut self, key: Key, host: Address, job: Arc<Job>) -> &mut Underway {
        let (calls, outputs, is_cancelled, unacknowledged) = Default::default();
        self.underway.entry(key).or_insert(Underway {
            host,
            job,
            calls,
            outputs,
            is_cancelled,
            unacknowledged,
        })
    }

    pub(super) fn prepare(&mut self, job: Arc<Job>, booking: Box<Booking>) {
        let key = booking.key.clone();
        self.track(key.clone(), booking.host.clone(), job.clone());
        if job.output.is_none() {
            return self.launch(&job, *booking, None);
        }
        let before = move || {
            let chunk = booking.task.chunk.iter().map(|n| (*n, booking.doubtful.contains(n)));
            let outputs = Outputs::before(&job, chunk);
            Some(Event::OutputsNoted(booking, job, outputs))
        };
        self.spawn_for(&key, calls::on_a_share(before));
    }

    pub(super) fn launch(&mut self, job: &Job, booking: Booking, outputs: Option<Outputs>) {
        let Some(underway) = self.underway.get_mut(&booking.key) else { return };
        underway.outputs.clone_from(&outputs);
        outputs.iter().for_each(|outputs| self.note(&job.id, journal::launched(outputs)));
        let request = request::launch(job, &booking);
        let Booking { key, task, host, needs, .. } = booking;
        let booked = Booked { key: key.resource_id.clone(), task, host, needs, outputs };
        self.writer.add(&job.id, &Record::Booked(booked.into()));
        self.when_stored(move |driver| {
            let moving = driver.moving_logs.remove(&key.frame_id);
            driver.call_for(&key.clone(), |agent| async {
                if let Some(moving) = moving {
                    let _ = moving.await;
                }
                Some(calls::launch(agent, key, request).await)
            });
        });
    }

    pub(super) fn kill(&mut self, key: &Key) {
        self.underway.get(key).map(|underway| underway.is_cancelled.send_replace(true));
        self.call_for(key, |agent| calls::kill(agent, key.clone()));
    }

    /// A late or repeated ending changes nothing.
    pub(super) fn handle_ended(&mut self, host: Address, key: &Key, frame: v1::Frame) {
        let awaits = frame.outcome.as_ref().is_some_and(|outcome| outcome.awaits_acknowledgement);
        let unacknowledged = awaits.then(|| frame.attempt_id.clone());
        let Some(underway) = self.underway.get_mut(key) else {
            return self.acknowledge(host, unacknowledged);
        };
        underway.unacknowledged = unacknowledged;
        if self.scheduler.handle_ended(key) {
            let attempt =
                self.agents.get(&host).map(|it| (it.channel.clone(), frame.attempt_id.clone()));
            self.examine(key.clone(), Completion::of(frame), attempt);
        }
    }

    pub(super) fn examine(
        &mut self,
        key: Key,
        completion: Completion,
        attempt: Option<(Channel, String)>,
    ) {
        let Some(Underway { job, outputs, is_cancelled, .. }) = self.underway.get_mut(&key) else {
            return;
        };
        let outputs = outputs.take().map(|outputs| (outputs, job.clone()));
        let examined = calls::examine(completion, attempt, outputs, is_cancelled.subscribe());
        self.spawn_for(&key.clone(), async { Some(Event::Examined(key, examined.await.into())) });
    }

    /// A retry would move this attempt's log aside. Doing it first gives a path that stays true.
    pub(super) fn move_log_for_retry(&mut self, key: Key, mut end: Box<Completion>) {
        let job = self.underway.get(&key).map(|underway| &underway.job);
        let job = job.filter(|job| job.is_own() && !end.exit().is_success());
        let retried = job.and_then(|job| {
            let judged = self.scheduler.judge(&key, &end)?;
            let next = judged.next.into_iter().find(|task| task.first() == judged.told.frame)?;
            Some((LogSpec::new(job.log_path(next.first())), next.frame_id))
        });
        let Some((log, frame_id)) = retried else {
            return self.scheduler.handle_completion(&key, &end);
        };
        let (sender, moved) = oneshot::channel();
        let moving = async { drop(sender.send(calls::on_a_share(move || log.rotate()).await)) };
        self.moving_logs.insert(frame_id, tokio::spawn(moving));
        self.spawn_for(&key.clone(), async {
            if let Ok(Ok(Ok(path))) = timeout(LOG_MOVE_WAIT, moved).await {
                end.told.log_path = path.to_string_lossy().into();
            }
            Some(Event::Completion(key, end))
        });
    }

    pub(super) fn forget(&mut self, key: &Key) {
        if let Some(Underway { host, calls, unacknowledged, .. }) = self.underway.remove(key) {
            calls.iter().for_each(JoinHandle::abort);
            self.acknowledge(host, unacknowledged);
        }
    }

    /// Until the ending is stored, the agent is the one that keeps it for the next stub.
    fn acknowledge(&mut self, host: Address, attempt_id: Option<String>) {
        let Some(attempt_id) = attempt_id else { return };
        self.when_stored(move |driver| {
            if let Some(agent) = driver.agents.get(&host) {
                driver
                    .acknowledgements
                    .spawn(calls::acknowledge(agent.channel.clone(), attempt_id));
            }
        });
    }

    /// The work ends with the booking.
    fn spawn_for(&mut self, key: &Key, work: impl Future<Output = Option<Event>> + Send + 'static) {
        let task = self.spawn(work);
        self.underway.entry(key.clone()).and_modify(|underway| underway.calls.push(task));
    }

    fn call_for<F>(&mut self, key: &Key, call: impl FnOnce(Channel) -> F)
    where
        F: Future<Output = Option<Event>> + Send + 'static,
    {
        if let Some(agent) = self.underway.get(key).and_then(|it| self.agents.get(&it.host)) {
            self.spawn_for(key, call(agent.channel.clone()));
        }
    }
}

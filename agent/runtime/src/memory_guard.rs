//! The one task that reads the host's memory, and carries out what [`Guard`] plans.

use std::{collections::HashSet, future, sync::Arc, time::Duration};

use framewarden_supervisor::{
    AttemptId, Bytes, Kill, Lane,
    host::MemoryGauge,
    pressure::{Alarm, Reading},
};
use tokio::time::{Instant, sleep};

use crate::{
    attempts::Trees,
    config::PressureMode,
    health::{hold, release},
    memory_monitor::MemoryMonitor,
    model::{
        Attempt, Cause, Hold, HoldKind, THE_AGENT, Table, explain,
        memory::{FrameMemory, Guard, NextReading, Plan, Rules, outside},
    },
    shared_table::SharedTable,
};

/// A process that is stuck in a page fault holds up whoever reads about it.
static PROCESSES: Lane = Lane::new(1);
/// With `pressure = "off"`, readings are only for people and reports.
const UNGUARDED_INTERVAL: Duration = Duration::from_secs(1);
/// How many holders of memory a hold names. Each look for them reads every process on the host.
const MAX_HOLDERS: usize = 3;
const MIN_HOLDERS_INTERVAL: Duration = Duration::from_secs(1);
const MAX_HOLDERS_INTERVAL: Duration = Duration::from_secs(30);

pub(crate) struct MemoryGuard {
    pub(crate) mode: PressureMode,
    pub(crate) rules: Rules,
    pub(crate) gauge: Arc<MemoryGauge>,
    pub(crate) monitor: Arc<MemoryMonitor>,
    pub(crate) table: Arc<SharedTable>,
    pub(crate) trees: Arc<dyn Trees>,
}

impl MemoryGuard {
    /// Takes the first reading now, and returns the task that takes the rest.
    pub(crate) fn start(self) -> impl Future<Output = ()> {
        let is_on = self.mode != PressureMode::Off;
        let alarm = is_on.then(|| Alarm::new(&self.gauge, |limit| self.rules.headroom.of(limit)));
        let sources = alarm.as_ref().map(Alarm::sources);
        tracing::debug!("the kernel warns of memory pressure through: {sources:?}");
        let mut guard = Guard::new(self.rules);
        let mut plan = self.read(&mut guard);
        let mut last_dry_run = None;
        async move {
            loop {
                let warning = async {
                    match &alarm {
                        Some(alarm) => alarm.ring().await,
                        None => future::pending().await,
                    }
                };
                match if is_on { plan.next_reading } else { NextReading::After(UNGUARDED_INTERVAL) }
                {
                    NextReading::AfterMeasuring => self.trees.measure_all().await,
                    NextReading::After(interval) => tokio::select! {
                        () = sleep(interval) => {}
                        () = warning => {}
                        () = self.monitor.wake.notified() => {}
                    },
                }
                plan = self.read(&mut guard);
                self.end_pauses_for_memory();
                match self.mode {
                    PressureMode::Kill => self.carry_out(&plan, &mut guard),
                    PressureMode::DryRun => self.log_dry_run(&plan, &mut last_dry_run),
                    PressureMode::Off => {}
                }
            }
        }
    }

    /// Takes a step, publishes its reading, and puts the host on hold or takes it off.
    fn read(&self, guard: &mut Guard) -> Plan {
        let frames: Vec<_> = self.table.read().live().filter_map(FrameMemory::of).collect();
        let kernel = self.table.read().live().map(|frame| frame.usage().kernel).sum();
        let host = self.gauge.read(kernel);
        let plan = guard.step(Instant::now().into_std(), host.as_ref().ok(), &frames);
        self.monitor.publish(host.as_ref().ok().map(|host| host.memory), plan.reading);
        match host {
            Ok(_) => release(&self.table, HoldKind::MemoryUnreadable),
            Err(error) => {
                let reason = format!("the host's memory cannot be seen: {error}");
                hold(&self.table, HoldKind::MemoryUnreadable, &reason);
            }
        }
        if let (Some(reading), Some(is_short)) = (plan.reading, plan.is_short) {
            self.set_pressure(reading, is_short && self.mode.kills());
        }
        plan
    }

    fn set_pressure(&self, reading: Reading, is_held: bool) {
        let was_held = self.table.read().pressure.is_some();
        if is_held && !was_held {
            tracing::warn!("taking no frames: {}", Hold::memory_pressure(&reading, &[]));
        } else if was_held && !is_held {
            tracing::info!("memory is back: {} available", reading.available);
        }
        if is_held || was_held {
            self.table.change(|table| table.pressure = is_held.then_some(reading));
        }
    }

    fn carry_out(&self, plan: &Plan, guard: &mut Guard) {
        let Some(reading) = plan.reading else { return };
        for (id, preference) in &plan.scores {
            self.trees.set_oom_preference(*id, *preference);
        }
        let mut kill = |id, kill| {
            guard.note_kill(id, Instant::now().into_std());
            // This reaches the attempt's `Handle::kill`, which may wait for the state disk. The next
            // reading must not.
            let trees = self.trees.clone();
            tokio::spawn(async move { trees.kill_all(vec![id], kill).await });
        };
        for &id in &plan.evictions {
            let evidence = format!("the desktop needs its memory: {}", what_is_left(&reading));
            kill(id, Kill::new(Cause::DesktopInUse, THE_AGENT, evidence));
        }
        for &id in &plan.kills {
            let Some((title, used, evidence)) = self.describe(id, &reading) else { continue };
            tracing::warn!(attempt = %id, "killing {title}: {evidence}");
            let mut snapshot = self.monitor.snapshot_with(id, reading);
            snapshot.victim_used = Some(used);
            self.trees.set_memory_snapshot(id, snapshot);
            kill(id, Kill::new(Cause::HostOutOfMemory, "the agent, to protect the host", evidence));
        }
    }

    fn log_dry_run(&self, plan: &Plan, last: &mut Option<AttemptId>) {
        if let (Some(&id), Some(reading)) = (plan.kills.first(), &plan.reading)
            && last.replace(id) != Some(id)
            && let Some((title, _, evidence)) = self.describe(id, reading)
        {
            tracing::warn!(attempt = %id, "dry run: would kill {title}: {evidence}");
        }
    }

    /// A victim's title, its memory and swap, and why it dies.
    fn describe(&self, id: AttemptId, reading: &Reading) -> Option<(String, Bytes, String)> {
        let table = self.table.read();
        let frame = table.get(id)?;
        let used = FrameMemory::of(frame)?.uses(reading.scope);
        let held = explain::against_reservation(used, frame.reserved_memory());
        let evidence = format!("{}, and this frame held {held}", what_is_left(reading));
        Some((frame.launch.title(), frame.used_memory(), evidence))
    }

    /// Release 0.2.0 paused frames for memory, and nobody else would let an adopted one go on.
    fn end_pauses_for_memory(&self) {
        let waits =
            |frame: &&Attempt| frame.paused().is_some_and(|it| it.pause.cause == "memory_pressure");
        self.table.read().live().filter(waits).for_each(|frame| self.trees.resume(frame.id));
    }
}

fn what_is_left(Reading { available, total, .. }: &Reading) -> String {
    format!("the host had {available} of {total} left")
}

/// Says what has the memory, when the host is short of it and its frames are not the reason.
pub(crate) async fn watch_holders(table: Arc<SharedTable>, gauge: Arc<MemoryGauge>) {
    loop {
        table.wait_until(Duration::MAX, |table| held_outside(table).is_some()).await;
        let outside = held_outside(&table.read()).unwrap_or_default();
        let (gauge, of_frames) = (gauge.clone(), frames_processes(&table.read()));
        let look = PROCESSES.run(move || gauge.holders(&of_frames));
        let mut holders = look.await;
        holders.retain(|holder| holder.size >= outside / 10);
        holders.truncate(MAX_HOLDERS);

        if table.read().memory_holders.is_empty() && !holders.is_empty() {
            tracing::warn!("memory is held {}", explain::holders(&holders));
        }
        table.change(|table| table.memory_holders = holders);
        let is_outdated = |table: &Table| {
            held_outside(table).is_none_or(|now| now.0.abs_diff(outside.0) > outside.0 / 20)
        };
        sleep(MIN_HOLDERS_INTERVAL).await;
        table.wait_until(MAX_HOLDERS_INTERVAL, is_outdated).await;
        if held_outside(&table.read()).is_none() {
            table.change(|table| table.memory_holders.clear());
        }
    }
}

/// During a shortage, what is used outside the frames, if that is over a quarter of the host.
fn held_outside(table: &Table) -> Option<Bytes> {
    let reading = table.pressure?;
    Some(outside(&reading)).filter(|outside| *outside > reading.total / 4)
}

fn frames_processes(table: &Table) -> HashSet<u32> {
    table.live().flat_map(|frame| &frame.usage().processes).map(|process| process.pid).collect()
}

//! Running a check again and again, and holding the host while it fails.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use framewarden_supervisor::Lane;
use tokio::{sync::Notify, time::timeout};

use crate::{
    model::{Hold, HoldKind},
    shared_table::SharedTable,
    tasks::if_slow,
    text,
};

/// A thread for each check that can hang. Its monitor holds the host when that takes too long.
pub(super) static CHECKS: Lane = Lane::new(4);

#[derive(Clone, Debug)]
pub(crate) enum Verdict {
    Pass,
    /// With the hold's reason.
    Fail(String),
    /// The check could not be made, so its last verdict stands.
    Unknown,
}

#[derive(Clone, Copy)]
pub(crate) struct Pace {
    /// After a check that passed.
    pub(super) interval: Duration,
    /// While the check holds the host.
    pub(super) retry: Duration,
    /// After this long without a verdict, the check has failed.
    pub(super) timeout: Duration,
}

impl Pace {
    /// For the agent's own checks, which cost next to nothing.
    pub(super) const BUILT_IN: Self = Self {
        interval: Duration::from_secs(10),
        retry: Duration::from_secs(1),
        timeout: Duration::from_secs(30),
    };
}

#[async_trait]
pub(crate) trait Check: Send + Sync {
    const KIND: HoldKind;
    /// What is waited for, as in "the state directory".
    const SUBJECT: &'static str;

    fn pace(&self) -> Pace {
        Pace::BUILT_IN
    }

    async fn run(&self) -> Verdict;
}

pub(crate) struct Monitor<C> {
    check: C,
    table: Arc<SharedTable>,
    is_due: Notify,
}

impl<C: Check> Monitor<C> {
    pub(super) fn new(check: C, table: Arc<SharedTable>) -> Arc<Self> {
        Arc::new(Self { check, table, is_due: Notify::new() })
    }

    pub(crate) fn check_now(&self) {
        self.is_due.notify_one();
    }

    /// One check runs at a time, so one that hangs costs one thread or one process tree.
    pub(crate) async fn run(self: Arc<Self>) {
        loop {
            let pace = self.check.pace();
            let on_overdue = async {
                let waited = text::duration(pace.timeout);
                hold(&self.table, C::KIND, &format!("{} has not answered in {waited}", C::SUBJECT));
            };
            match if_slow(self.check.run(), pace.timeout, on_overdue).await {
                Verdict::Pass => release(&self.table, C::KIND),
                Verdict::Fail(reason) => hold(&self.table, C::KIND, &reason),
                Verdict::Unknown => {}
            }
            let is_held = self.table.read().faults.contains_key(&C::KIND);
            let pause = if is_held { pace.retry } else { pace.interval };
            let _ = timeout(pause, self.is_due.notified()).await;
        }
    }
}

/// Begins a hold, or gives it a new reason.
pub(crate) fn hold(table: &SharedTable, kind: HoldKind, reason: &str) {
    let hold = Hold::fault(kind, reason);
    if table.read().faults.get(&kind) != Some(&hold) {
        tracing::warn!("taking no frames: {hold}");
        table.change(|table| table.faults.insert(kind, hold));
    }
}

pub(crate) fn release(table: &SharedTable, kind: HoldKind) {
    let Some(hold) = table.read().faults.get(&kind).cloned() else { return };
    tracing::info!("this hold is over: {hold}");
    table.change(|table| table.faults.remove(&kind));
}

//! The reporter against a scheduler that comes and goes.

use std::sync::{
    Mutex,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use framewarden_supervisor::{Containment, Outcome};
use tokio::time::sleep;

use super::*;
use crate::Lookup;
use crate::{
    fakes::{self, SECOND},
    model::{Attempt, Launch},
};

const INTERVAL: Duration = Duration::from_secs(60);

#[derive(Debug, PartialEq)]
enum Report {
    Boot { gpus: u32 },
    Status { frames: usize, is_held: bool },
    Completion(AttemptId),
}

const IDLE: Report = Report::Status { frames: 0, is_held: false };

/// The host and its scheduler.
struct Farm {
    table: Arc<SharedTable>,
    is_down: AtomicBool,
    received: Mutex<Vec<Report>>,
    refused: Mutex<Vec<Report>>,
}

impl Farm {
    fn start(is_down: bool) -> (Arc<Self>, Arc<Reporter>) {
        let table = fakes::table();
        let farm = Arc::new(Self {
            table: table.clone(),
            is_down: is_down.into(),
            received: Mutex::default(),
            refused: Mutex::default(),
        });
        let settings = fakes::settings(|settings| settings.report_interval = INTERVAL);
        let reporter = Arc::new(Reporter::new(farm.clone(), farm.clone(), table, settings));
        tokio::spawn(reporter.clone().run());
        (farm, reporter)
    }

    fn answer(&self, report: Report) -> Result<Delivered, Undelivered> {
        if self.is_down.load(Relaxed) {
            self.refused.lock().unwrap().push(report);
            return Err(Undelivered("down".into()));
        }
        self.received.lock().unwrap().push(report);
        Ok(Delivered { scheduler: "fake".into() })
    }

    /// What arrives from the last call until `time` from now.
    async fn receive_for(&self, time: Duration) -> Vec<Report> {
        sleep(time).await;
        std::mem::take(&mut self.received.lock().unwrap())
    }
}

#[async_trait]
impl Scheduler for Farm {
    async fn send_boot(&self, host: HostSnapshot) -> Result<Delivered, Undelivered> {
        self.answer(Report::Boot { gpus: host.total.gpus })
    }

    async fn send_status(
        &self,
        host: HostSnapshot,
        frames: Vec<Attempt>,
    ) -> Result<Delivered, Undelivered> {
        self.answer(Report::Status { frames: frames.len(), is_held: !host.holds.is_empty() })
    }

    async fn send_completion(
        &self,
        _: HostSnapshot,
        frame: &Attempt,
        _: &Outcome,
    ) -> Result<Delivered, Undelivered> {
        self.answer(Report::Completion(frame.id))
    }

    async fn find_unbooked(
        &self,
        _: &[Attempt],
        _: Lookup<'_>,
    ) -> Result<Vec<AttemptId>, Undelivered> {
        unreachable!("the reporter does not ask")
    }
}

#[async_trait]
impl HostSource for Farm {
    fn snapshot(&self) -> HostSnapshot {
        let table = self.table.read();
        HostSnapshot {
            total: table.ledger.total(),
            holds: table.holds().collect(),
            name: "host".into(),
            port: 0,
            facility: String::new(),
            os: String::new(),
            tags: Vec::new(),
            containment: Containment::ProcessGroup,
            containment_caveat: None,
            boot_time: 0,
            load: <_>::default(),
            memory: <_>::default(),
            scratch_space: <_>::default(),
            gpus: Vec::new(),
            idle: <_>::default(),
            booked: <_>::default(),
            in_housekeeping: <_>::default(),
            locked: <_>::default(),
            is_desktop_watched: false,
            undelivered: 0,
            fence: 0,
            scheduler_epoch: 0,
        }
    }

    async fn choose_name_again(&self) {}
}

#[tokio::test(start_paused = true)]
async fn the_boot_report_is_repeated_with_backoff_and_nothing_comes_before_it() {
    let (farm, _) = Farm::start(true);
    fakes::run_frame(&farm.table, Launch::default(), <_>::default());
    sleep(3600 * SECOND).await;
    let refused = std::mem::take(&mut *farm.refused.lock().unwrap());
    assert!(refused.iter().all(|report| matches!(report, Report::Boot { .. })));
    // One every 5 to 10 s, and a few more at first.
    assert!((360..730).contains(&refused.len()), "{}", refused.len());

    farm.is_down.store(false, Relaxed);
    let first = [Report::Boot { gpus: 0 }, Report::Status { frames: 1, is_held: false }];
    assert_eq!(farm.receive_for(2 * MAX_BACKOFF).await, first);
}

#[tokio::test(start_paused = true)]
async fn host_reports_keep_the_interval_but_a_hold_is_told_at_once() {
    let (farm, _) = Farm::start(false);
    assert_eq!(farm.receive_for(INTERVAL * 94 / 100).await, [Report::Boot { gpus: 0 }, IDLE]);
    assert_eq!(farm.receive_for(INTERVAL * 12 / 100).await, [IDLE]);

    farm.table.change(|table| table.host.drain("a test".into()));
    let held = Report::Status { frames: 0, is_held: true };
    assert_eq!(farm.receive_for(SECOND / 100).await, [held]);
}

#[tokio::test(start_paused = true)]
async fn gpus_that_are_found_late_bring_another_boot_report() {
    let (farm, _) = Farm::start(false);
    farm.receive_for(SECOND).await;
    farm.table.change(|table| table.ledger.offer_gpus(2));
    assert_eq!(farm.receive_for(INTERVAL * 11 / 10).await, [Report::Boot { gpus: 2 }, IDLE]);
}

#[tokio::test(start_paused = true)]
async fn a_completion_outlasts_an_outage_and_goes_out_as_soon_as_a_host_report_does() {
    let (farm, reporter) = Farm::start(false);
    farm.receive_for(SECOND).await;
    farm.is_down.store(true, Relaxed);
    let id = fakes::run_frame(&farm.table, Launch::default(), <_>::default());
    fakes::end_frame(&farm.table, id);
    let (delayed, mut was_delayed) = tokio::sync::oneshot::channel();
    let delivery = tokio::spawn(async move {
        reporter.deliver_completion(id, async { delayed.send(()).unwrap() }).await;
    });
    sleep(12 * 3600 * SECOND).await;
    assert!(was_delayed.try_recv().is_ok() && !delivery.is_finished());

    farm.is_down.store(false, Relaxed);
    farm.table.request_report();
    assert_eq!(farm.receive_for(SECOND / 100).await, [IDLE, Report::Completion(id)]);
    assert!(delivery.is_finished());
}

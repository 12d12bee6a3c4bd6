//! The faults that last a while: full or hung disks, a scheduler that is down, idle watchers.

use std::{
    fs::{self, File},
    io::Write,
    process::Command,
    time::{Duration, Instant},
};

use framewarden_proto::v1::{self, agent_client::AgentClient};
use tonic::{Streaming, transport::Endpoint};

use super::{
    Run,
    dispatcher::{ACCEPTED, REFUSED, kill_during},
    ledger::Exhausted,
    make_folder,
    scheduler::{LossyScheduler, NOT_STARTED},
    sleep_randomly,
};
use crate::rig::{Disk, Site, block_on};

const IDLE_WATCHERS: usize = 50;
const MAX_OUTAGE_MILLIS: u64 = 400;

#[derive(Clone, Copy)]
enum Outage {
    Scheduler,
    FullState,
    FullLogs,
    /// Outcomes then have to wait on a disk that has no room for them.
    SchedulerAndFullState,
    VanishedLogs,
    HungLogs,
    HungTemp,
    FullTemp,
    IdleWatchers,
}

pub(super) struct Outages {
    scheduler: LossyScheduler,
    state: Disk,
    logs: Disk,
    temp: Disk,
    /// They are never read, and last until the agent dies or others take their place.
    watches: Vec<Streaming<v1::WatchFramesResponse>>,
}

impl Outages {
    pub(super) fn new(run: &Run, site: &Site, scheduler: LossyScheduler) -> Self {
        // The usage records grow with the run, and so does the longest wait for reports.
        let disks = [
            ("state-disk", run.frames.min(16_000) + run.frames / 4),
            ("log-disk", 0),
            ("temp-disk", 0),
        ];
        let [state, logs, temp] = disks.map(|(name, extra_kib)| {
            let disk = Disk::small(site, name);
            let size = format!("-oremount,size={}k", 8192 + extra_kib);
            assert!(Command::new("mount").arg(size).arg(&disk.path).status().unwrap().success());
            disk
        });
        make_folder(&run.logs(), 0o777);
        make_folder(&run.temp(), 0o1777);
        Self { scheduler, state, logs, temp, watches: Vec::new() }
    }

    /// Injects each kind of outage at least once.
    pub(super) fn inject_until(&mut self, run: &Run, site: &Site, is_enough: impl Fn() -> bool) {
        let mut rng = run.rng(u64::MAX - 2);
        let mut kinds = [
            Outage::Scheduler,
            Outage::FullState,
            Outage::FullLogs,
            Outage::SchedulerAndFullState,
            Outage::VanishedLogs,
            Outage::HungLogs,
            Outage::HungTemp,
            Outage::FullTemp,
            Outage::IdleWatchers,
        ];
        loop {
            rng.shuffle(&mut kinds);
            for outage in kinds {
                let end = run.ledger.counter(ACCEPTED) + rng.usize(1..=2 * run.spacing);
                run.wait_for_frames(end, &is_enough);
                let _one_at_a_time = run.one_fault.lock().unwrap();
                self.inject(outage, run, site, &mut rng);
            }
            if is_enough() {
                return;
            }
        }
    }

    fn inject(&mut self, outage: Outage, run: &Run, site: &Site, rng: &mut fastrand::Rng) {
        let length = Duration::from_millis(rng.u64(..MAX_OUTAGE_MILLIS));
        let full_state = Exhausted { state: true, ..Exhausted::default() };
        let full_logs = Exhausted { logs: true, ..Exhausted::default() };
        match outage {
            Outage::Scheduler => {
                self.scheduler.stop();
                sleep_randomly(rng, MAX_OUTAGE_MILLIS);
                self.scheduler.resume();
                run.ledger.count("outages of the scheduler");
            }
            Outage::FullState => self.fill(run, full_state, length, Some(REFUSED)),
            Outage::FullLogs => self.fill(run, full_logs, length, Some(NOT_STARTED)),
            Outage::SchedulerAndFullState => {
                self.scheduler.stop();
                self.fill(run, full_state, length, None);
                self.scheduler.resume();
                run.ledger.count("outages of the scheduler");
            }
            Outage::VanishedLogs => {
                let before = run.ledger.counter(NOT_STARTED);
                kill_during(run, site, || {
                    run.ledger.set_exhausted(full_logs);
                    fs::rename(run.logs(), run.vanished_logs()).unwrap();
                });
                run.wait_until("the vanished share to fail a launch", || {
                    run.ledger.counter(NOT_STARTED) > before
                });
                fs::rename(run.vanished_logs(), run.logs()).unwrap();
                run.ledger.set_exhausted(Exhausted::default());
                run.ledger.count("times that the log share vanished");
            }
            Outage::HungLogs => hang(run, site, &self.logs, "hangs of the log share", length),
            Outage::HungTemp => hang(run, site, &self.temp, "hangs of the temporary disk", length),
            Outage::FullTemp => {
                let mut ballast = File::create(self.temp.path.join("ballast")).unwrap();
                kill_during(run, site, || {
                    run.ledger.set_exhausted(Exhausted { temp: true, ..Exhausted::default() });
                    while ballast.write_all(&[0; 1 << 16]).is_ok() {}
                });
                std::thread::sleep(length);
                ballast.set_len(0).unwrap();
                run.ledger.set_exhausted(Exhausted::default());
                run.ledger.count("fillings of the temporary disk");
            }
            Outage::IdleWatchers => {
                let endpoint = Endpoint::from_shared(format!("http://{}", run.agent)).unwrap();
                let channel =
                    block_on(async { endpoint.initial_stream_window_size(64).connect_lazy() });
                let mut api = AgentClient::new(channel);
                let mut watch =
                    || block_on(api.watch_frames(v1::WatchFramesRequest::default())).ok();
                self.watches = (0..IDLE_WATCHERS)
                    .map(|_| run.wait_for("a watch", &mut watch).into_inner())
                    .collect();
                run.ledger.count("crowds of watchers that never read");
            }
        }
    }

    /// Takes all space that comes free for `length`, and until the counter `failure_counter` has risen.
    fn fill(&self, run: &Run, full: Exhausted, length: Duration, failure_counter: Option<&str>) {
        let (disk, name) = if full.state { (&self.state, "state") } else { (&self.logs, "log") };
        let failures = || failure_counter.map(|counter| run.ledger.counter(counter));
        let (began, before) = (Instant::now(), failures());
        run.ledger.set_exhausted(full);
        let mut ballast = File::create(disk.path.join("ballast")).unwrap();
        run.wait_until(&format!("the full {name} disk to fail a launch"), || {
            while ballast.write_all(&[0; 1 << 16]).is_ok() {}
            let has_failed_a_launch = failure_counter.is_none() || failures() > before;
            run.ledger.state().may_wait_for_room = has_failed_a_launch;
            has_failed_a_launch && began.elapsed() > length
        });
        // A child that is being forked could keep the file, and so its space, a moment longer.
        ballast.set_len(0).unwrap();
        run.ledger.set_exhausted(Exhausted::default());
        run.ledger.count(format!("fillings of the {name} disk"));
    }
}

/// It lasts until it has held an `open`, and a while.
fn hang(run: &Run, site: &Site, disk: &Disk, counter: &str, length: Duration) {
    kill_during(run, site, || run.stall.begin(&disk.path));
    run.wait_until("an open to hang", || run.stall.has_held_one());
    std::thread::sleep(length);
    run.stall.end();
    run.ledger.count(counter);
}

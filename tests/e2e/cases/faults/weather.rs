//! The faults that last a while: full disks, and a scheduler that is down.

use std::{
    fs::File,
    io::Write,
    process::Command,
    time::{Duration, Instant},
};

use super::{
    Run, dawdle,
    dispatcher::{ACCEPTED, REFUSED},
    ledger::Full,
    scheduler::{FickleScheduler, NOT_STARTED},
};
use crate::rig::{Disk, Site};

/// At most this many frames are launched between two spells.
const LONGEST_CALM: usize = 40;
const LONGEST_SPELL_MILLIS: u64 = 400;

#[derive(Clone, Copy)]
enum Spell {
    Outage,
    FullState,
    FullLogs,
    /// Outcomes then have to wait on a disk that has no room for them.
    FullStateInOutage,
}

pub(super) struct Weather {
    scheduler: FickleScheduler,
    state: Disk,
    logs: Disk,
}

impl Weather {
    pub(super) fn new(site: &Site, scheduler: FickleScheduler) -> Self {
        let [state, logs] = ["state-disk", "log-disk"].map(|name| {
            let disk = Disk::small(site, name);
            let grown = Command::new("mount").arg("-oremount,size=8m").arg(&disk.path).status();
            assert!(grown.unwrap().success());
            disk
        });
        Self { scheduler, state, logs }
    }

    /// Brings each kind of spell at least once.
    pub(super) fn rage_until(&mut self, run: &Run, is_enough: impl Fn() -> bool) {
        let mut dice = run.dice(u64::MAX - 2);
        let mut spells =
            [Spell::Outage, Spell::FullState, Spell::FullLogs, Spell::FullStateInOutage];
        loop {
            dice.shuffle(&mut spells);
            for spell in spells {
                let end = run.ledger.figure(ACCEPTED) + dice.usize(1..LONGEST_CALM);
                run.wait_for_frames(end, &is_enough);
                self.bring(spell, run, &mut dice);
            }
            if is_enough() {
                return;
            }
        }
    }

    fn bring(&mut self, spell: Spell, run: &Run, dice: &mut fastrand::Rng) {
        let length = Duration::from_millis(dice.u64(..LONGEST_SPELL_MILLIS));
        let (full_state, full_logs) =
            (Full { state: true, logs: false }, Full { state: false, logs: true });
        match spell {
            Spell::Outage => {
                self.scheduler.stop();
                dawdle(dice, LONGEST_SPELL_MILLIS);
                self.scheduler.resume();
                run.ledger.count("outages of the scheduler");
            }
            Spell::FullState => self.fill(run, full_state, length, Some(REFUSED)),
            Spell::FullLogs => self.fill(run, full_logs, length, Some(NOT_STARTED)),
            Spell::FullStateInOutage => {
                self.scheduler.stop();
                self.fill(run, full_state, length, None);
                self.scheduler.resume();
                run.ledger.count("outages of the scheduler");
            }
        }
    }

    /// Takes all space that comes free for `length`, and until the figure `harm` has risen.
    fn fill(&self, run: &Run, full: Full, length: Duration, harm: Option<&str>) {
        let (disk, name) = if full.state { (&self.state, "state") } else { (&self.logs, "log") };
        let harm_done = || harm.map(|figure| run.ledger.figure(figure));
        let (began, before) = (Instant::now(), harm_done());
        run.ledger.set_full(full);
        let mut ballast = File::create(disk.path.join("ballast")).unwrap();
        run.wait_until(&format!("the full {name} disk to fail a launch"), || {
            while ballast.write_all(&[0; 1 << 16]).is_ok() {}
            let has_harmed = harm.is_none() || harm_done() > before;
            run.ledger.book().may_rest = has_harmed;
            has_harmed && began.elapsed() > length
        });
        // A child that is being forked could keep the file, and so its space, a moment longer.
        ballast.set_len(0).unwrap();
        run.ledger.set_full(Full::default());
        run.ledger.count(format!("fillings of the {name} disk"));
    }
}

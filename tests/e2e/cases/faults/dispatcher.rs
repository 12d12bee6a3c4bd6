//! Launching and killing frames as a scheduler does: each call is repeated until it is answered.

use std::{
    error::Error,
    fs,
    time::{Duration, Instant},
};

use framewarden_proto::{rqd::RunFrame, v1};
use tonic::{Code, Status};

use super::{
    Run, oracle,
    plan::{self, Kills, Plan},
    watcher,
};
use crate::rig::{Client, Site, block_on};

pub(super) const ACCEPTED: &str = "frames accepted";
pub(super) const REFUSED: &str = "launches refused";
/// Each hold must end by itself, or the launch that it turns away is never taken.
const HELD: &str = "the host takes no frames now";
/// After this long the agent kills without waiting for the cause to reach the disk.
const DISK_TIMEOUT: Duration = Duration::from_millis(500);

/// Runs one frame after another, until there have been enough and `may_stop`.
pub(super) fn fill_slot(run: &Run, site: &Site, may_stop: impl Fn() -> bool) {
    let client = run.client();
    let mut previous: Option<RunFrame> = None;
    while !may_stop() || run.ledger.counter(ACCEPTED) < run.frames {
        let (number, plan) = run.ledger.open(|number| Plan::draw(run.rng(number as u64)));
        let mut request = request(run, site, number, plan);
        if let Some(earlier) = previous.filter(|_| plan.is_retry) {
            request.resource_id = earlier.resource_id;
            request.frame_id = earlier.frame_id;
        }
        Booking { run, client: &client, number, request: &request }.run_to_end(plan, || ());
        previous = Some(request);
    }
}

/// Calls `begin` once a frame of its own is running, and then kills that frame for memory. Returns
/// when that has been reported and the agent has given its status, which no fault may keep it from.
pub(super) fn kill_during<T>(run: &Run, site: &Site, begin: impl FnOnce() -> T) -> T {
    let (client, mut begin, mut begun) = (run.client(), Some(begin), None);
    loop {
        let (number, plan) = run.ledger.open(|_| Plan::VICTIM);
        let request = request(run, site, number, plan);
        let booking = Booking { run, client: &client, number, request: &request };
        booking.run_to_end(plan, || {
            booking.wait_until("its command", || booking.has_run() || booking.is_over());
            begun = begin.take_if(|_| !booking.is_over()).map(|begin| begin());
        });
        if let Some(begun) = begun {
            let status = || block_on(run.client().api().get_host(v1::GetHostRequest {}));
            run.wait_until("the agent's status", || status().is_ok());
            return begun;
        }
    }
}

fn request(run: &Run, site: &Site, number: usize, plan: Plan) -> RunFrame {
    let frame_name = plan::name_of(number);
    let fresh = site.frame(&plan.command(&frame_name), plan.reserved_mib());
    let log_dir = run.logs().display().to_string();
    RunFrame { frame_name, job_name: plan::job_of(number), log_dir, ..fresh }
}

struct Booking<'a> {
    run: &'a Run,
    client: &'a Client,
    number: usize,
    request: &'a RunFrame,
}

impl Booking<'_> {
    fn run_to_end(&self, plan: Plan, on_accepted: impl FnOnce()) {
        let ledger = &self.run.ledger;
        if let Some(Err(refusal)) = self.call("its launch", || self.launch(plan)) {
            ledger.frame(self.number).refusal = Some(refusal.to_string());
            ledger.count(REFUSED);
        } else {
            ledger.count(ACCEPTED);
            on_accepted();
            if plan.pauses {
                self.pause(plan.kills.is_none());
            }
            if let Some(kills) = plan.kills {
                self.kill(kills);
            }
            self.wait_until("its report", || self.is_over());
            self.collect_log();
        }
        ledger.frame(self.number).keeper = None;
        ledger.state().under_way.remove(&self.number);
        // Or a full disk would use up the run's frames in launches that fail at once.
        if !self.has_run() {
            self.wait_until("room on the disks", || !ledger.state().may_wait_for_room);
        }
    }

    fn launch(&self, plan: Plan) -> Result<(), Status> {
        if plan.is_typed {
            self.client.start(&watcher::typed(self.request)).map(drop)
        } else {
            self.client.launch(self.request)
        }
    }

    /// One that is to be killed is left paused.
    fn pause(&self, resumes: bool) {
        self.wait_until("its command", || self.has_run() || self.is_over());
        let id = self.request.frame_id.clone();
        let pause = v1::PauseFrameRequest { id: id.clone(), ..<_>::default() };
        let call = || block_on(self.client.api().pause_frame(pause.clone())).map(drop);
        if let Some(Ok(())) = self.call("its pause", call) {
            self.run.ledger.count("frames paused");
        }
        // Again and again, since an agent may die with the order, or its predecessor's come late.
        self.wait_until("it to go on", || {
            let resume = v1::ResumeFrameRequest { id: id.clone() };
            !resumes
                || self.is_over()
                || block_on(self.client.api().resume_frame(resume)).is_ok_and(|_| self.is_over())
        });
    }

    fn kill(&self, Kills { first, second, wait_for_command }: Kills) {
        if wait_for_command {
            self.wait_until("its command", || self.has_run() || self.is_over());
        }
        let kill = || {
            let asked = Instant::now();
            let answer = self.client.kill(self.request, first.message);
            let mut frame = self.run.ledger.frame(self.number);
            frame.was_kill_slow |= asked.elapsed() >= DISK_TIMEOUT;
            frame.is_kill_acknowledged |= answer.is_ok() && !frame.was_kill_slow;
            answer
        };
        if let Some(Err(answer)) = self.call("its kill", kill) {
            assert_eq!(answer.code(), Code::NotFound, "{answer}");
        } else if self.run.ledger.frame(self.number).is_kill_acknowledged {
            // This one is not repeated, and sent only sometimes: the first must be enough.
            if self.number.is_multiple_of(2) {
                let _ = self.client.kill(self.request, second.message);
            }
        } else {
            // The cause may be in the memory of an agent that is about to die.
            self.wait_until("its slow kill", || kill().is_err() && self.is_over());
        }
    }

    /// `None` if the frame was reported before the call was answered.
    fn call(
        &self,
        what: &str,
        call: impl Fn() -> Result<(), Status>,
    ) -> Option<Result<(), Status>> {
        let mut answer = None;
        self.wait_until(what, || {
            if self.is_over() {
                return true;
            }
            // Only an error that was made on this side has a source.
            answer = Some(call()).filter(|reply| !matches!(reply, Err(e) if e.source().is_some()));
            // A hold ends a moment after its cause, and a scheduler then books the host again.
            let is_held = |reply: &mut Result<(), Status>| {
                matches!(reply, Err(e) if e.message().contains(HELD))
            };
            if answer.take_if(is_held).is_some() {
                self.run.ledger.count(REFUSED);
            }
            answer.is_some()
        });
        answer
    }

    fn collect_log(&self) {
        let name = format!("{}.{}.rqlog", self.request.job_name, self.request.frame_name);
        // The folder may vanish or come back meanwhile.
        for folder in [self.run.logs(), self.run.vanished_logs(), self.run.logs()] {
            let path = folder.join(&name);
            let has_output = fs::read_to_string(&path).is_ok_and(|log| log.contains(plan::OUTPUT));
            self.run.ledger.frame(self.number).has_output_in_log |= has_output;
            let _ = fs::remove_file(path);
        }
    }

    fn is_over(&self) -> bool {
        self.run.ledger.frame(self.number).is_over()
    }

    fn has_run(&self) -> bool {
        !oracle::runs_of(self.run, self.number).is_empty()
    }

    #[track_caller]
    fn wait_until(&self, what: &str, holds: impl FnMut() -> bool) {
        self.run.wait_until(&format!("{}: {what}", self.request.frame_name), holds);
    }
}

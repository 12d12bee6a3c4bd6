//! What must be true of each frame and of the host, whatever was done to them.

use std::fs;

use framewarden_proto::v1;

use super::{
    HISTORY, Run, count_entries,
    dispatcher::ACCEPTED,
    gate::Step,
    ledger::{Exhausted, Frame, KeeperKill, Verdict},
    plan::{self, Behaviour, MEMORY, Reason},
};
use crate::rig::{Agent, Backend, Site, block_on};

/// A line for each time that the frame's command ran.
pub(super) fn runs_of(run: &Run, number: usize) -> Vec<String> {
    let marks = fs::read_to_string(run.marks().join(plan::name_of(number) + ".ran"));
    marks.unwrap_or_default().lines().map(String::from).collect()
}

/// Whether the frame's shell or its daemon is. A zombie has no working directory.
fn is_alive(run: &Run, number: usize) -> bool {
    runs_of(run, number).iter().flat_map(|pids| pids.split(' ')).any(|pid| {
        fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|cwd| cwd.starts_with(&run.folder))
    })
}

/// Takes in how a frame is said to have ended.
pub(super) fn enter(run: &Run, number: usize, verdict: Verdict) {
    let is_first = run.ledger.frame(number).verdicts.is_empty();
    // Later the pids may be another frame's.
    let is_alive = is_first && is_alive(run, number);
    run.ledger.count(match &*verdict.cause {
        _ if !is_first => "reports repeated".into(),
        "" => "frames reported with their own exit".into(),
        cause => format!("frames reported as {cause}"),
    });
    let mut frame = run.ledger.frame(number);
    frame.was_reported_alive |= is_alive;
    frame.verdicts.push(verdict);
}

/// Each frame is a layer of its own. A full disk or a lack of descriptors may cost a record.
pub(super) fn check_usage_records(run: &Run, agent: &Agent) {
    let count = run.ledger.state().frames.len();
    let mut layers = Vec::new();
    for job in (0..count).step_by(plan::FRAMES_PER_JOB).map(plan::job_of) {
        let filter = Some(v1::Filter { job, ..<_>::default() });
        let usage = block_on(agent.client().api().get_usage(v1::GetUsageRequest { filter }));
        layers.extend(usage.unwrap().into_inner().layers);
    }
    for layer in &layers {
        assert_eq!(layer.totals.unwrap().attempts, 1, "{} was recorded twice", layer.layer_name);
        run.ledger.count("frames in the usage records");
    }
    assert!(layers.len() > run.ledger.counter(ACCEPTED) / 2, "only {} were recorded", layers.len());
}

/// Without a restart, which could sweep up what should never have been left.
pub(super) fn check_that_nothing_is_left(run: &Run, site: &Site, agent: &Agent) {
    let count_in = |folder| count_entries(&run.state().join(folder));
    run.wait_until("every attempt to be archived", || count_in("attempts") == 0);
    run.wait_until("the history to be trimmed", || count_in("history") <= HISTORY);
    run.wait_until("only the agent to be left", || {
        site.processes().iter().map(|process| process.pid).eq([agent.pid()])
    });
    run.wait_until("the temporary directories to be removed", || {
        let mut names = fs::read_dir(run.temp()).unwrap().map(|entry| entry.unwrap().file_name());
        names.all(|name| name == "ballast")
    });
    run.wait_until("the cgroups to be removed", || site.frame_cgroups().is_empty());
    if site.setup.backend == Backend::Image {
        // Without a pid to spare, no runtime could be called before the report.
        run.wait_until("the containers to be removed", || site.containers().is_empty());
    }
    assert_eq!(count_in("damaged"), 0, "records were set aside");
    assert_eq!(agent.client().booked_cores(), 0, "cores are still booked");
}

/// A line for each frame that went wrong.
pub(super) fn judge_all(run: &Run) -> Vec<String> {
    let count = run.ledger.state().frames.len();
    let failures = (0..count).filter_map(|number| {
        let runs = runs_of(run, number).len();
        let frame = run.ledger.frame(number);
        let failure = judge(&frame, runs).err()?;
        Some(format!("{} {failure}, after {runs} runs: {:?}", plan::name_of(number), *frame))
    });
    failures.collect()
}

fn judge(frame: &Frame, runs: usize) -> Result<(), &'static str> {
    let require = |holds: bool, failure| if holds { Ok(()) } else { Err(failure) };
    let Exhausted { state, logs, temp, pids, descriptors } = frame.exhausted;
    if frame.refusal.is_some() {
        require(runs == 0 && frame.verdicts.is_empty(), "was refused and yet taken on")?;
        return require(state || pids || descriptors, "was refused for no reason");
    }
    require(runs <= 1, "ran twice")?;
    let verdict = frame.verdicts.first().ok_or("was never reported")?;
    require(frame.verdicts.iter().all(|other| other == verdict), "had two outcomes")?;
    require(!frame.was_reported_alive, "was reported while its tree was alive")?;
    require(
        !frame.was_signalled_without_cause || frame.was_kill_slow,
        "was signalled before its cause was on the disk",
    )?;

    let killed_for = |reason: Reason| (reason.status, 9, reason.cause);
    let was_keeper_killed = |how: fn(&KeeperKill) -> bool| frame.keeper_kills.iter().any(how);
    let Verdict { status, signal, cause } = verdict;
    match (*status, *signal, cause.as_str()) {
        (286, 0, "lost") => require(
            was_keeper_killed(|kill| {
                !kill.had_cause && !matches!(kill.step, Some(Step::Log | Step::Start))
            }),
            "was lost with no keeper killed between its start and its cause",
        ),
        (256, 0, "launch_failed") => {
            require(runs == 0, "ran, and was reported as not started")?;
            let was_killed_early = was_keeper_killed(|kill| !kill.had_started);
            require(
                logs || temp || pids || descriptors || was_killed_early,
                "failed to start for no reason",
            )
        }
        // A shell that cannot fork gives up.
        (_, 0, "") if pids => Ok(()),
        (status, signal, "") => {
            let own_exit = match frame.plan.behaviour {
                Behaviour::Exits(code) => Some((code, 0)),
                Behaviour::Crashes => Some((1, 11)),
                _ => None,
            };
            require(runs == 1 && own_exit == Some((status, signal)), "has an exit not its own")?;
            require(frame.has_output_in_log || logs, "has lost its output")
        }
        killed => {
            let is_hog = frame.plan.behaviour == Behaviour::OutgrowsItsLimit;
            let reason = frame.plan.kills.map(|kills| kills.first).or(is_hog.then_some(MEMORY));
            require(reason.map(killed_for) == Some(killed), "has the wrong cause")
        }
    }
}

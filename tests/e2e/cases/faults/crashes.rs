//! Killing the agent and keepers, at each step and at random moments.

use nix::sys::signal::Signal;

use super::{Run, gate::Step, shortages, sleep_randomly, stalls::Output};
use crate::rig::{Agent, Site};

const AGENT_KILLS: &str = "kills of the agent in all";
/// How many crashes of a round come at a random moment, for each victim.
const RANDOM_CRASHES: usize = 3;

#[derive(Clone, Copy, PartialEq)]
enum Victim {
    Agent,
    Keeper,
    Both,
}

/// Kills every victim at every step, in rounds, spread over the run's frames. The shortages come in
/// between, since an agent cannot start without pids, and a new one has new limits.
pub(super) fn inject_all(run: &Run, site: &Site, agent: &mut Agent, output: &Output) {
    let mut injector = CrashInjector { run, site, agent, output, rng: run.rng(u64::MAX - 1) };
    let mut round: Vec<_> = Step::WITHOUT_KEEPER.map(|step| (Victim::Agent, Some(step))).into();
    for victim in [Victim::Agent, Victim::Keeper, Victim::Both] {
        round.extend(Step::WITH_KEEPER.map(|step| (victim, Some(step))));
        round.extend([(victim, None); RANDOM_CRASHES]);
    }
    let kills_in_round = round.iter().filter(|(victim, _)| *victim != Victim::Keeper).count();
    let rounds = run.kills.div_ceil(kills_in_round).max(1);

    let (mut done, total) = (0, rounds * round.len());
    let (mut shortages_done, shortage_rounds) = (0, shortages::rounds(run));
    let mut shortages_rng = run.rng(u64::MAX - 3);
    for _ in 0..rounds {
        injector.rng.shuffle(&mut round);
        for &(victim, step) in &round {
            run.wait_for_frames(run.frames * done / total, || false);
            run.wait_until("a live keeper to kill", || injector.inject(victim, step));
            done += 1;
            while shortages_done < shortage_rounds * done / total {
                shortages::inject_round(run, site, injector.agent, output, &mut shortages_rng);
                shortages_done += 1;
            }
        }
    }
}

struct CrashInjector<'a> {
    run: &'a Run,
    site: &'a Site,
    agent: &'a mut Agent,
    output: &'a Output,
    rng: fastrand::Rng,
}

impl CrashInjector<'_> {
    /// False if there was no keeper to kill, and so nothing was killed.
    fn inject(&mut self, victim: Victim, step: Option<Step>) -> bool {
        let held = step.map(|step| self.run.intercept(step));
        if held.is_none() {
            sleep_randomly(&mut self.rng, 100);
        }
        let frame = held.as_ref().and_then(|held| held.frame);
        if victim != Victim::Agent && !self.kill_keeper(frame, step) {
            return false;
        }
        if victim != Victim::Keeper {
            if victim == Victim::Both && self.rng.bool() {
                // So that the agent dies while it cleans up after the keeper.
                sleep_randomly(&mut self.rng, 20);
            }
            self.agent.stop(Signal::SIGKILL);
            self.run.ledger.count(AGENT_KILLS);
            drop(held);
            sleep_randomly(&mut self.rng, 50);
            self.output.start_agent(self.site, self.agent);
        }
        let whom = match victim {
            Victim::Agent => "the agent",
            Victim::Keeper => "a keeper",
            Victim::Both => "both",
        };
        let when = step.map_or("a random moment".into(), |step| format!("{step:?}"));
        self.run.ledger.count(format!("kills of {whom} at {when}"));
        true
    }

    /// That of `frame`, or else any.
    fn kill_keeper(&mut self, frame: Option<usize>, step: Option<Step>) -> bool {
        let mut state = self.run.ledger.state();
        let kept = state.under_way.iter().copied().filter(|n| state.frames[*n].keeper.is_some());
        let chosen = frame.or_else(|| self.rng.choice(kept.collect::<Vec<_>>()));
        chosen.is_some_and(|n| state.frames[n].kill_keeper(step))
    }
}

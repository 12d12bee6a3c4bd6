//! Killing the agent and keepers, at each step and at random moments.

use nix::sys::signal::Signal;

use super::{Run, dawdle, gate::Step};
use crate::rig::{Agent, Site};

const AGENT_KILLS: &str = "kills of the agent in all";
/// How many strikes of a round come at a random moment, for each victim.
const RANDOM_STRIKES: usize = 3;

#[derive(Clone, Copy, PartialEq)]
enum Victim {
    Agent,
    Keeper,
    Both,
}

/// Strikes every victim at every step, in rounds, spread over the run's frames.
pub(super) fn strike_all(run: &Run, site: &Site, agent: &mut Agent) {
    let mut saboteur = Saboteur { run, site, agent, dice: run.dice(u64::MAX - 1) };
    let mut round: Vec<_> = Step::WITHOUT_KEEPER.map(|step| (Victim::Agent, Some(step))).into();
    for victim in [Victim::Agent, Victim::Keeper, Victim::Both] {
        round.extend(Step::WITH_KEEPER.map(|step| (victim, Some(step))));
        round.extend([(victim, None); RANDOM_STRIKES]);
    }
    let kills_in_round = round.iter().filter(|(victim, _)| *victim != Victim::Keeper).count();
    let rounds = run.kills.div_ceil(kills_in_round).max(1);

    let (mut struck, strikes) = (0, rounds * round.len());
    for _ in 0..rounds {
        saboteur.dice.shuffle(&mut round);
        for &(victim, step) in &round {
            run.wait_for_frames(run.frames * struck / strikes, || false);
            run.wait_until("a live keeper to strike", || saboteur.strike(victim, step));
            struck += 1;
        }
    }
}

struct Saboteur<'a> {
    run: &'a Run,
    site: &'a Site,
    agent: &'a mut Agent,
    dice: fastrand::Rng,
}

impl Saboteur<'_> {
    /// False if there was no keeper to hit, and so nothing was.
    fn strike(&mut self, victim: Victim, step: Option<Step>) -> bool {
        let held = step.map(|step| self.run.intercept(step));
        if held.is_none() {
            dawdle(&mut self.dice, 100);
        }
        let frame = held.as_ref().and_then(|held| held.frame);
        if victim != Victim::Agent && !self.kill_keeper(frame, step) {
            return false;
        }
        if victim != Victim::Keeper {
            if victim == Victim::Both && self.dice.bool() {
                // So that the agent dies while it cleans up after the keeper.
                dawdle(&mut self.dice, 20);
            }
            self.agent.stop(Signal::SIGKILL);
            self.run.ledger.count(AGENT_KILLS);
            drop(held);
            dawdle(&mut self.dice, 50);
            self.agent.start(self.site);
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
        let frames = &mut self.run.ledger.book().frames;
        let kept: Vec<_> = (0..frames.len()).filter(|n| frames[*n].keeper.is_some()).collect();
        frame.or_else(|| self.dice.choice(kept)).is_some_and(|n| frames[n].kill_keeper(step))
    }
}

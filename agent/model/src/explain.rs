//! Memory and memory kills, told the same way in logs and status.

use framewarden_supervisor::{
    Bytes, Outcome, Thrashing,
    host::Holder,
    pressure::{MemorySnapshot, Reading, Scope},
};

use crate::{Cause, Reason, text};

/// What a fact is about, and the fact.
type Fact = (&'static str, String);

/// The name in JSON too, so none may change.
pub fn scope_name(scope: Scope) -> &'static str {
    match scope {
        Scope::Cgroup => "cgroup",
        Scope::Commit => "commit",
        Scope::Budget => "budget",
        _ => "machine",
    }
}

pub fn memory_kill(outcome: &Outcome, reserved: Option<Bytes>) -> Vec<Fact> {
    let usage = &outcome.usage;
    let history: Vec<_> = usage.history.peaks.iter().map(|peak| peak.kib()).collect();
    let mut facts = vec![("Peak", peak(outcome, reserved))];
    facts.push(("Graph", graph(&history, usage.history.step.as_secs_f64())));
    facts.extend(outcome.memory_snapshot.iter().flat_map(snapshot));
    facts.retain(|(_, fact)| !fact.is_empty());
    facts
}

/// The kernel kills at the limit itself, which no measurement gets to see.
fn peak(outcome: &Outcome, reserved: Option<Bytes>) -> String {
    let peak = outcome.usage.peak_rss;
    let is_at_limit =
        Reason::of_outcome(outcome).is_some_and(|reason| reason.cause == Cause::MemoryLimit);
    match reserved {
        Some(reserved) if is_at_limit && peak <= reserved => {
            format!("{peak} when last measured, of {reserved} reserved")
        }
        _ => against_reservation(peak, reserved),
    }
}

pub fn snapshot(snapshot: &MemorySnapshot) -> Vec<Fact> {
    let mut facts = vec![("Host", reading(&snapshot.host))];
    for neighbour in &snapshot.neighbours {
        let used = against_reservation(neighbour.used, neighbour.reserved);
        facts.push(("Neighbour", format!("{}: {used}", neighbour.name)));
    }
    facts
}

pub fn reading(host: &Reading) -> String {
    let Reading { available, total, headroom, trees, free_swap, .. } = host;
    format!(
        "{available} of the {}'s {total} available (headroom {headroom}), frames hold {trees}, \
         {free_swap} of swap free, stalled {:.0}%",
        scope_name(host.scope),
        host.stall * 100.0,
    )
}

pub fn holders(holders: &[Holder]) -> String {
    let each =
        holders.iter().map(|Holder { name, size }| format!("{} {size}", text::printable(name)));
    format!("outside frames: {}", each.collect::<Vec<_>>().join(", "))
}

pub fn task_limit(limit: u32) -> String {
    format!(
        "a process or thread could not start, since the frame had {limit}, which is the most; \
         the agent's `max-tasks` sets that"
    )
}

pub fn thrashing(Thrashing { reread, needed }: Thrashing) -> String {
    format!(
        "its memory limit left too little room for its files, so it read {reread} of them again; \
         it needs about {needed}"
    )
}

pub fn against_reservation(used: Bytes, reserved: Option<Bytes>) -> String {
    match reserved {
        Some(reserved) if used > reserved => format!("{used}, over its reservation of {reserved}"),
        Some(reserved) => format!("{used}, within its reservation of {reserved}"),
        None => format!("{used}, with no reservation"),
    }
}

/// One bar for each step, scaled from nothing to the highest. Empty if there is nothing to draw.
pub fn graph(history_kib: &[u64], step_seconds: f64) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let Some(top) = history_kib.iter().copied().max().filter(|top| *top > 0) else {
        return String::new();
    };
    let bar = |kib: &u64| BARS.get(usize::try_from(kib.saturating_mul(7).div_ceil(top)).ok()?);
    let bars: String = history_kib.iter().filter_map(bar).collect();
    let time = text::seconds(step_seconds * history_kib.len() as f64);
    format!("{bars} up to {} in {time}", Bytes::from_kib(top))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_graph_is_scaled_to_its_peak() {
        assert_eq!(graph(&[0, 1024, 4096, 7168], 30.0), "▁▂▅█ up to 7 MiB in 2m00s");
        assert_eq!(graph(&[0], 1.0), "");
    }
}

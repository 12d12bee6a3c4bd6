//! Memory and memory kills, told the same way in logs and status.

use framewarden_proto::v1;
use framewarden_supervisor::{
    Bytes, Outcome,
    pressure::{Reading, Scene, Scope},
};

use crate::{frames::Launch, text};

/// What a fact is about, and the fact.
type Fact = (&'static str, String);

pub(crate) fn pressure(reading: &Reading) -> v1::Pressure {
    let scope = match reading.scope {
        Scope::Cgroup => "cgroup",
        Scope::Commit => "commit",
        Scope::Budget => "budget",
        _ => "machine",
    };
    v1::Pressure {
        scope: scope.into(),
        total_kib: reading.total.kib(),
        available_kib: reading.available.kib(),
        headroom_kib: reading.headroom.kib(),
        frames_kib: reading.trees.kib(),
        free_swap_kib: reading.free_swap.kib(),
        stall: (f64::from(reading.stall) * 1000.0).round() / 1000.0,
    }
}

pub(crate) fn scene(scene: &Scene) -> v1::Scene {
    let neighbours = scene.neighbours.iter().map(|neighbour| v1::Neighbour {
        name: neighbour.name.clone(),
        used_kib: neighbour.used.kib(),
        reserved_kib: neighbour.reserved.map_or(0, Bytes::kib),
    });
    v1::Scene { host: Some(pressure(&scene.host)), neighbours: neighbours.collect() }
}

pub(crate) fn memory_kill(launch: &Launch, outcome: &Outcome) -> Vec<Fact> {
    let usage = &outcome.usage;
    let history: Vec<_> = usage.history.peaks.iter().map(|peak| peak.kib()).collect();
    let mut facts = vec![("Peak", against_reservation(usage.peak_rss, launch.reserved_memory))];
    facts.push(("Graph", graph(&history, usage.history.step.as_secs_f64())));
    facts.extend(outcome.scene.iter().flat_map(|seen| describe_scene(&scene(seen))));
    facts.retain(|(_, fact)| !fact.is_empty());
    facts
}

pub(crate) fn describe_scene(scene: &v1::Scene) -> Vec<Fact> {
    let neighbours = scene.neighbours.iter().map(|neighbour| {
        let reserved = Some(Bytes::from_kib(neighbour.reserved_kib)).filter(|size| size.0 > 0);
        let used = against_reservation(Bytes::from_kib(neighbour.used_kib), reserved);
        ("Neighbour", format!("{}: {used}", neighbour.name))
    });
    scene.host.iter().map(|host| ("Host", describe_pressure(host))).chain(neighbours).collect()
}

pub(crate) fn describe_pressure(host: &v1::Pressure) -> String {
    let [available, total, headroom, frames, swap] = [
        host.available_kib,
        host.total_kib,
        host.headroom_kib,
        host.frames_kib,
        host.free_swap_kib,
    ]
    .map(Bytes::from_kib);
    format!(
        "{available} of the {}'s {total} available (headroom {headroom}), frames hold {frames}, \
         {swap} of swap free, stalled {:.0}%",
        host.scope,
        host.stall * 100.0,
    )
}

pub(crate) fn against_reservation(used: Bytes, reserved: Option<Bytes>) -> String {
    match reserved {
        Some(reserved) if used > reserved => format!("{used}, over its reservation of {reserved}"),
        Some(reserved) => format!("{used}, within its reservation of {reserved}"),
        None => format!("{used}, with no reservation"),
    }
}

/// One bar for each step, scaled from nothing to the highest. Empty if there is nothing to draw.
pub(crate) fn graph(history_kib: &[u64], step_seconds: f64) -> String {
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

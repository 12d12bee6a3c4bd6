//! What a layer has used, and what it should ask for.

use std::cmp::Reverse;

use framewarden_proto::v1::{LayerUsage, UsageTotals};
use framewarden_supervisor::Bytes;

use super::parts::{facts, io, waits};
use crate::{
    api::usage::{Advice, peak_at},
    cli::rates,
    text::{self, printable},
};

const NO_FIGURE: &str = "no figure is needed: frames are booked by a forecast, and have no limit";

pub(in crate::cli) fn layer(layer: &LayerUsage) -> String {
    let totals = layer.totals.unwrap_or_default();
    let advised = Advice::new(&totals);
    let cores = advised.cores_used.zip(advised.cores_booked);
    let [lost, all] = [totals.lost_core_seconds, totals.booked_core_seconds].map(|s| s / 3600.0);
    let scratch = totals.max_scratch_kib.filter(|kib| *kib > 0).map(Bytes::from_kib);
    let facts = facts([
        ("  Attempts", attempts(layer, &totals)),
        ("  Peak memory", peaks(layer).unwrap_or_default()),
        ("  With files", with_files(&totals)),
        ("  Reserved", reserved(&totals)),
        (
            "  Cores",
            cores
                .map(|(used, booked)| format!("{used:.1} used of {booked:.1} booked"))
                .unwrap_or_default(),
        ),
        ("  Waiting", waits(rates::wait_shares(totals.waits, totals.waits_run_seconds))),
        ("  I/O", io(totals.read_bytes, totals.written_bytes)),
        ("  Scratch", scratch.map(|most| format!("{most} at most")).unwrap_or_default()),
        ("  Core-hours", format!("{all:.2}, of which {lost:.2} lost")),
        ("  Ask for", advice(&advised)),
        ("  Memory", if totals.is_forecast { NO_FIGURE.into() } else { String::new() }),
    ]);
    let name = format!("{} {}", layer.job_name, layer.layer_name);
    format!("{}\n{facts}", printable(name.trim_end()))
}

/// In the units that `--memory` takes. Empty if there is none to give.
pub(in crate::cli) fn advice(advice: &Advice) -> String {
    let memory = advice.memory.map(|memory| format!("{}M of memory", memory.0 >> 20));
    let parts: Vec<_> = memory.into_iter().chain(advice.cores.map(text::cores)).collect();
    let doubt = "; that is a guess, since the largest frame was killed before its peak";
    parts.join(" and ") + if advice.is_memory_a_guess { doubt } else { "" }
}

fn attempts(layer: &LayerUsage, totals: &UsageTotals) -> String {
    let mut failures: Vec<_> = layer.failures.iter().collect();
    failures.sort_by_key(|(_, count)| Reverse(**count));
    let failures: String = failures.iter().map(|(why, count)| format!(", {count} {why}")).collect();
    format!("{}: {} succeeded{failures}", totals.attempts, totals.successes)
}

fn peaks(layer: &LayerUsage) -> Option<String> {
    let [median, high, most] = [peak_at(layer, 50)?, peak_at(layer, 95)?, peak_at(layer, 100)?];
    Some(format!("{median} median, {high} at the 95th percentile, {most} at most"))
}

fn with_files(totals: &UsageTotals) -> String {
    let needed = Some(totals.needed_memory_kib).filter(|kib| *kib > totals.max_peak_kib);
    needed.map(|kib| format!("{} at most", Bytes::from_kib(kib))).unwrap_or_default()
}

fn reserved(totals: &UsageTotals) -> String {
    match [totals.min_reserved_kib, totals.max_reserved_kib].map(|kib| kib.map(Bytes::from_kib)) {
        [Some(least), Some(most)] if least < most => format!("{least} to {most}"),
        [Some(always), _] => always.to_string(),
        _ => "no memory".into(),
    }
}

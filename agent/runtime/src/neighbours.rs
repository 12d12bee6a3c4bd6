//! Another agent's frames on the cores that this one offers.

use std::{path::PathBuf, time::Duration};

use framewarden_supervisor::Lane;

use crate::text::{count, printable};

static PROCESSES: Lane = Lane::new(1);
const SEARCH_TIMEOUT: Duration = Duration::from_secs(30);

/// A warning for each state directory but `own` that has frames running on this host's cores.
pub async fn neighbour_warnings(own: PathBuf) -> Vec<String> {
    let found = PROCESSES
        .within(SEARCH_TIMEOUT, move || framewarden_supervisor::other_state_dirs(&own))
        .await;
    let warning = |(dir, frames): (PathBuf, usize)| {
        format!(
            "the state directory {} has {} on the cores that this agent offers, so they can be \
             booked twice; set `state-dir` to it to adopt them, or divide `cores` and `memory`",
            printable(&dir.to_string_lossy()),
            count(frames, "frame"),
        )
    };
    found.into_iter().flatten().map(warning).collect()
}

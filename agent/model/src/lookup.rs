//! Finding the frame that a person means.

use std::{cmp::Reverse, collections::HashSet};

use framewarden_supervisor::AttemptId;

use crate::{Attempt, FRAMES_LABEL, Table, range, text::excerpt};

/// Anything shorter is more likely a mistyped frame number than the start of an id.
const MIN_PREFIX: usize = 4;
/// How many of the frames that a name could mean are listed.
const MAX_LISTED: usize = 10;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum NoMatch {
    #[error("no running or recent frame matches {0:?}; `framewarden ps` lists them")]
    Unknown(String),
    #[error("{text:?} matches several frames; name one by its id: {matches}")]
    Ambiguous { text: String, matches: String },
}

impl Table {
    /// Takes an id, the start of one, or a frame's name or number, and gives the latest attempt.
    /// A number also finds the chunk that has it.
    pub fn find(&self, text: &str) -> Result<&Attempt, NoMatch> {
        let number = text.parse::<i32>().ok();
        let id = text.parse::<AttemptId>().ok();
        let ids = |frame: &Attempt| [frame.id.to_string(), frame.launch.key.frame_id.clone()];
        let is_named = |frame: &&Attempt| {
            let launch = &frame.launch;
            let own_number =
                launch.frame_name.split('-').next().and_then(|start| start.parse().ok());
            id == Some(frame.id)
                || launch.key.frame_id == text
                || launch.is_watched() && launch.key.resource_id == text
                || launch.frame_name == text
                || number.is_some() && number == own_number
                || (launch.labels.get(FRAMES_LABEL).zip(number))
                    .is_some_and(|(chunk, number)| range::contains(chunk, number))
                || text.contains('.') && launch.title() == text
        };
        let is_abbreviated = |frame: &&Attempt| ids(frame).iter().any(|id| id.starts_with(text));

        let mut found: Vec<_> =
            self.frames().filter(is_named).filter(|_| !text.is_empty()).collect();
        let is_by_name = !found.is_empty();
        if !is_by_name && text.len() >= MIN_PREFIX {
            found = self.frames().filter(is_abbreviated).collect();
        }
        found.sort_by_key(|frame| Reverse(frame.launch.sequence));
        let mut seen = HashSet::new();
        found.retain(|frame| seen.insert(&frame.launch.key.frame_id));
        // A job that is resumed has new frame ids, and its chunks may be cut anew.
        let mut layers = HashSet::new();
        found.retain(|frame| {
            let is_latest = layers.insert((frame.launch.job(), &frame.launch.layer_name));
            is_latest || frame.is_live() || !is_by_name || !frame.launch.is_watched()
        });
        match found[..] {
            [] => Err(NoMatch::Unknown(text.into())),
            [latest] => Ok(latest),
            _ => Err(NoMatch::Ambiguous { text: text.into(), matches: list(&found) }),
        }
    }
}

fn list(frames: &[&Attempt]) -> String {
    let describe = |frame: &&Attempt| {
        let state = if frame.is_live() { "unfinished" } else { "finished" };
        format!("{:.8} ({}, {state})", frame.id.to_string(), excerpt(&frame.launch.title(), 200))
    };
    let mut listed: Vec<_> = frames.iter().take(MAX_LISTED).map(describe).collect();
    if frames.len() > MAX_LISTED {
        listed.push(format!("and {} more", frames.len() - MAX_LISTED));
    }
    listed.join(", ")
}

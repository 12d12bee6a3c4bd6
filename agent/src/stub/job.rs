//! A job, as the stub runs it.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, LazyLock},
    time::Duration,
};

use framewarden_supervisor::{Account, Bytes};

use super::{FrameSet, range::FrameRange, tokens};
use crate::{model::Resources, opencue};

pub(super) const MAX_CHUNK: u32 = 10_000;

#[derive(Clone, Debug)]
pub(crate) struct Job {
    pub(crate) id: String,
    pub(crate) name: String,
    /// What its logs' names begin with. It is `name`, unless a rival had that.
    pub(super) log_name: String,
    /// Equal for jobs that make the same images. Empty if its submitter has not said.
    pub(super) fingerprint: String,
    /// It skips the frames that such a job has passed.
    pub(crate) resumes: bool,
    pub(super) command: Vec<String>,
    pub(super) frames: FrameRange,
    /// Those that passed in an earlier run.
    pub(super) skip: Option<FrameRange>,
    pub(super) chunk: u32,
    /// The file that each frame must write, with tokens.
    pub(super) output: Option<String>,
    /// For each frame. No memory means a forecast, and no limit.
    pub(super) needs: Resources,
    pub(super) is_threadable: bool,
    pub(super) retries: u32,
    pub(super) keeps_going: bool,
    pub(super) timeout: Option<Duration>,
    pub(super) llu_timeout: Option<Duration>,
    pub(crate) log_dir: String,
    pub(crate) directory: String,
    pub(super) env: BTreeMap<String, String>,
    pub(crate) user: String,
    pub(crate) image: Option<String>,
}

impl Job {
    pub(super) fn frames_to_run(&self) -> Arc<[i32]> {
        let Some(skip) = &self.skip else { return self.frames.numbers.clone() };
        let skip: FrameSet = skip.numbers.iter().collect();
        self.frames.numbers.iter().copied().filter(|number| !skip.contains(*number)).collect()
    }

    pub(super) fn is_forecast(&self) -> bool {
        self.needs.memory == Bytes::ZERO
    }

    /// Whether it belongs to the account that runs the stub.
    pub(crate) fn is_own(&self) -> bool {
        static OWN: LazyLock<String> = LazyLock::new(|| Account::current().name);
        self.user == *OWN || cfg!(windows) && self.user.eq_ignore_ascii_case(&OWN)
    }

    /// Divides `frames` among commands. One that knows only a chunk's ends would render what lies
    /// in a gap, so its chunk ends there.
    pub(super) fn chunks<'a>(
        &self,
        mut frames: &'a [i32],
    ) -> impl Iterator<Item = &'a [i32]> + use<'a> {
        let (size, spans_gaps) =
            (self.chunk.max(1), tokens::has_any(&self.command, &[tokens::SPEC]));
        std::iter::from_fn(move || {
            let most = frames.chunks(size as usize).next()?;
            let chunk = most.chunk_by(|a, b| spans_gaps || a.checked_add(1) == Some(*b)).next()?;
            frames = frames.get(chunk.len()..)?;
            Some(chunk)
        })
    }

    /// How many frame numbers it keeps in memory, and how many bytes of text.
    pub(super) fn weight(&self) -> (usize, usize) {
        let ranges = self.skip.iter().chain([&self.frames]);
        let texts = (self.command.iter())
            .chain(self.env.iter().flat_map(<[_; 2]>::from))
            .chain(ranges.clone().map(|range| &range.text))
            .chain(self.output.iter().chain(&self.image))
            .chain([&self.log_dir, &self.directory, &self.user]);
        let frames = ranges.map(|range| range.numbers.len()).max().unwrap_or_default();
        (frames, texts.map(|text| size_of::<String>() + text.len()).sum())
    }

    pub(super) fn log_path(&self, number: i32) -> PathBuf {
        opencue::log_path(&self.log_dir, &self.log_name, &tokens::frame_name(number))
    }

    pub(super) fn output_path(&self, number: i32) -> Option<PathBuf> {
        Some(tokens::expand(self.output.as_ref()?, &self.name, &[number]).into())
    }

    /// What may be a mistake, or may be a script that reads its variables.
    pub(crate) fn warning(&self) -> Option<&'static str> {
        let has = |tokens: &[&str]| tokens::has_any(&self.command, tokens);
        let is_alike = !has(&tokens::OF_FIRST) && !has(&tokens::OF_CHUNK);
        (is_alike && self.frames.numbers.len() > 1).then_some(
            "the command has no token such as #IFRAME#, so every frame runs the same one; \
             a shell drops an unquoted #IFRAME# and all that follows it",
        )
    }
}

pub(super) fn is_name_character(c: &char) -> bool {
    c.is_alphanumeric() || "-_.".contains(*c)
}

/// Parses a job's name, which goes into file names, and through `#JOB#` into shell text.
pub(super) fn name(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let is_name = text.chars().all(|c| is_name_character(&c)) && (1..=200).contains(&text.len());
    if is_name && !text.starts_with('.') {
        return Ok(text.into());
    }
    Err(
        "a job's name becomes part of its logs' file names, so it takes letters, digits, \"-\", \"_\" \
         and \".\", and does not start with a dot",
    )
}

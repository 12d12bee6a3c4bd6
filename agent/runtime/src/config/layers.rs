//! Files and the environment, as defaults for a command's flags.
//!
//! One clap struct thus defines a setting's name, help, default and parser for every source.

use std::{
    collections::BTreeMap,
    env,
    error::Error,
    ffi::OsString,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Arg, ArgAction, Args, Command, ValueHint};

use crate::text::printable;

const PREFIX: &str = "FRAMEWARDEN_";
const NO_PAUSES: &str = "frames are no longer paused for memory; remove this setting";

/// What one source says of one setting.
#[derive(Clone, Debug)]
pub(super) struct Assignment {
    pub(super) key: String,
    /// The words that would follow its flag.
    pub(super) values: Vec<String>,
    /// A line of a file, a variable, or whose default it is.
    pub(super) origin: String,
}

/// What a config file and the environment say together.
#[derive(Default)]
pub(super) struct Layer {
    pub(super) file: Option<PathBuf>,
    /// A later assignment overrides an earlier one.
    pub(super) assignments: Vec<Assignment>,
    pub(super) warnings: Vec<String>,
    /// Where an imported config says not to switch users, if that would make every frame root's.
    pub(super) unswitched: Option<String>,
}

/// The origin of a setting that nothing gives.
pub(super) const DEFAULT: &str = "default";

/// Where the effective settings came from.
#[derive(Clone, Debug, Default)]
pub struct Provenance {
    pub(super) file: Option<PathBuf>,
    /// One assignment for each setting, with no values if it is unset.
    pub(super) effective: Vec<Assignment>,
    /// Warnings about what was read and is not acted on.
    pub warnings: Vec<String>,
    /// Why the agent may not start until `run-as` is chosen.
    pub undecided: Option<String>,
}

impl Provenance {
    pub(super) fn is_default(&self, key: &str) -> bool {
        self.effective.iter().any(|given| given.key == key && given.origin == DEFAULT)
    }

    pub fn describe(&self) -> String {
        let file = self.file.as_ref().map_or("no file".into(), |path| path.to_string_lossy());
        let given = self.effective.iter().filter(|given| given.origin != DEFAULT);
        let keys: Vec<_> = given.map(|given| &*given.key).collect();
        printable(&match &keys[..] {
            [] => format!("Read {file}. Every setting has its default."),
            _ => format!(
                "Read {file}. With flags and variables, these are set: {}.",
                keys.join(", ")
            ),
        })
    }
}

/// The environment variables that are not empty.
#[derive(Default)]
pub(super) struct Variables(BTreeMap<String, OsString>);

impl Variables {
    pub(super) fn of_process() -> Self {
        env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value))).collect()
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub(super) fn text(&self, name: &str) -> Result<Option<&str>> {
        let text = self.0.get(name).map(|value| value.to_str());
        text.map(|text| text.with_context(|| format!("{name} is not UTF-8"))).transpose()
    }

    pub(super) fn path(&self, name: &str) -> Option<&Path> {
        self.0.get(name).map(Path::new)
    }
}

impl<N: Into<String>, V: Into<OsString>> FromIterator<(N, V)> for Variables {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        let pairs = pairs.into_iter().map(|(name, value)| (name.into(), value.into()));
        Self(pairs.filter(|(_, value)| !value.is_empty()).collect())
    }
}

/// Makes each assignment the default of one of `A`'s flags in `command`. The last one wins.
pub(super) fn apply<A: Args>(mut command: Command, assignments: &[Assignment]) -> Result<Command> {
    let args = args_of::<A>();
    for Assignment { key, values, origin } in assignments {
        let arg = find(&args, key)?;
        command = set_default(command, arg, values.clone()).with_context(|| origin.clone())?;
    }
    Ok(command)
}

/// The `FRAMEWARDEN_*` variables that are `A`'s flags.
pub(super) fn from_variables<A: Args>(variables: &Variables) -> Result<Vec<Assignment>> {
    let mut assignments = Vec::new();
    for arg in &args_of::<A>() {
        let origin = variable_of(arg);
        if let Some(value) = variables.text(&origin)? {
            assignments.push(Assignment { key: key_of(arg), values: vec![value.into()], origin });
        }
    }
    Ok(assignments)
}

/// Complaints about variables that look meant for one of `A`'s flags, and are not.
pub fn misspelt_variables<A: Args>() -> Vec<String> {
    let known: Vec<_> = args_of::<A>().iter().map(variable_of).collect();
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let complaints = names.filter(|name| !known.contains(name)).filter_map(|name| {
        let suffixes = known.iter().filter_map(|known| known.strip_prefix(PREFIX));
        let meant = closest(name.strip_prefix(PREFIX)?, suffixes)?;
        Some(format!("{name} is not a setting; did you mean {PREFIX}{meant}?"))
    });
    complaints.collect()
}

pub(super) fn args_of<A: Args>() -> Vec<Arg> {
    A::augment_args(Command::new("")).get_arguments().cloned().collect()
}

pub(super) fn key_of(arg: &Arg) -> String {
    arg.get_id().as_str().replace('_', "-")
}

pub(super) fn is_list(arg: &Arg) -> bool {
    matches!(arg.get_action(), ArgAction::Append)
}

pub(super) fn is_path(arg: &Arg) -> bool {
    matches!(arg.get_value_hint(), ValueHint::DirPath | ValueHint::FilePath)
}

fn variable_of(arg: &Arg) -> String {
    format!("{PREFIX}{}", arg.get_id().as_str().to_uppercase())
}

pub(super) fn find<'a>(args: &'a [Arg], key: &str) -> Result<&'a Arg> {
    let wanted = key.trim().to_lowercase().replace('_', "-");
    ensure!(wanted != "pressure-pause-after", "{key}: {NO_PAUSES}");
    args.iter().find(|arg| key_of(arg) == wanted).ok_or_else(|| {
        let keys: Vec<_> = args.iter().map(key_of).collect();
        match closest(&wanted, keys.iter().map(String::as_str)) {
            Some(meant) => anyhow!("unknown key {key:?}; did you mean {meant:?}?"),
            None => anyhow!("unknown key {key:?}; the keys are {}", keys.join(", ")),
        }
    })
}

pub(super) fn closest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let scored = known.map(|candidate| (strsim::jaro_winkler(word, candidate), candidate));
    let best = scored.max_by(|a, b| a.0.total_cmp(&b.0));
    best.filter(|(score, _)| *score > 0.88).map(|(_, candidate)| candidate)
}

fn set_default(command: Command, arg: &Arg, mut values: Vec<String>) -> Result<Command> {
    if !is_list(arg) {
        let [value] = &mut values[..] else { bail!("expected one value, found {}", values.len()) };
        *value = value.trim().to_owned();
    }
    for value in &values {
        check(arg, value)?;
    }
    Ok(command.mut_arg(arg.get_id(), |arg| arg.default_values(values)))
}

/// Runs the flag's own parser now, while the value's origin is still known.
fn check(arg: &Arg, value: &str) -> Result<()> {
    let alone = Command::new("").no_binary_name(true).arg(arg.clone());
    let words = match arg.get_long() {
        Some(long) => vec![format!("--{long}={value}")],
        None => vec!["--".into(), value.into()],
    };
    let Err(error) = alone.try_get_matches_from(words) else { return Ok(()) };
    ensure!(key_of(arg) != "pressure" || !value.eq_ignore_ascii_case("pause"), NO_PAUSES);
    let choices = arg.get_possible_values().into_iter().filter(|choice| !choice.is_hide_set());
    let choices: Vec<_> = choices.map(|choice| choice.get_name().to_owned()).collect();
    match error.source() {
        _ if !choices.is_empty() => bail!("{value:?} is not one of {}", choices.join(", ")),
        Some(why) => bail!("{value:?}: {why}"),
        None => bail!("{value:?} is not a possible value"),
    }
}

//! A TOML file and the environment, as defaults for a command's flags.
//!
//! One clap struct thus defines a setting's name, help, default and parser for all three sources.

use std::{env, error::Error, fs, path::Path};

use anyhow::{Context, Result, anyhow, bail};
use clap::{Arg, ArgAction, Args, Command, ValueHint};
use toml::de::{DeTable, DeValue};

use crate::text::printable;

const PREFIX: &str = "FRAMEWARDEN_";

/// Makes the keys of a file the defaults of `A`'s flags in `command`.
pub(crate) fn with_file<A: Args>(mut command: Command, path: &Path) -> Result<Command> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let text = decode(&bytes).map_err(|why| anyhow!("{}: {why}", path.display()))?;
    let place = |offset: usize| {
        let line = 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
        format!("{}, line {line}", path.display())
    };
    let table = DeTable::parse(text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        let start = text.get(..offset).and_then(|before| before.rfind('\n')).map_or(0, |at| at + 1);
        let line = text.get(start..).and_then(|rest| rest.lines().next()).unwrap_or_default();
        anyhow!("{}: {} in `{}`", place(offset), error.message().trim(), printable(line.trim()))
    })?;

    let args = args_of::<A>();
    let mut seen = Vec::new();
    for (key, value) in table.get_ref() {
        let (place, name) = (place(key.span().start), key.get_ref());
        let arg = find(&args, name).with_context(|| place.clone())?;
        if seen.contains(&arg.get_id()) {
            bail!("{place}: {name} is set twice, in different spellings; remove one");
        }
        seen.push(arg.get_id());
        let mut values = flatten(value.get_ref()).with_context(|| format!("{place}: {name}"))?;
        if matches!(arg.get_value_hint(), ValueHint::DirPath | ValueHint::FilePath) {
            let folder = path.parent().unwrap_or(Path::new(""));
            for value in values.iter_mut().filter(|value| !value.is_empty()) {
                *value = folder.join(&value).to_string_lossy().into_owned();
            }
        }
        command = set_default(command, arg, values).with_context(|| format!("{place}: {name}"))?;
    }
    Ok(command)
}

/// Makes `FRAMEWARDEN_*` variables the defaults of `A`'s flags in `command`.
pub(crate) fn with_environment<A: Args>(mut command: Command) -> Result<Command> {
    for arg in &args_of::<A>() {
        let name = variable_of(arg);
        let Some(value) = env::var_os(&name).filter(|value| !value.is_empty()) else { continue };
        let value = value.into_string().map_err(|_| anyhow!("{name} is not UTF-8"))?;
        command = set_default(command, arg, vec![value]).context(name)?;
    }
    Ok(command)
}

/// Complaints about variables that look meant for one of `A`'s flags, and are not.
pub(crate) fn misspelt_variables<A: Args>() -> Vec<String> {
    let known: Vec<_> = args_of::<A>().iter().map(variable_of).collect();
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let complaints = names.filter(|name| !known.contains(name)).filter_map(|name| {
        let suffixes = known.iter().filter_map(|known| known.strip_prefix(PREFIX));
        let meant = closest(name.strip_prefix(PREFIX)?, suffixes)?;
        Some(format!("{name} is not a setting; did you mean {PREFIX}{meant}?"))
    });
    complaints.collect()
}

fn args_of<A: Args>() -> Vec<Arg> {
    A::augment_args(Command::new("")).get_arguments().cloned().collect()
}

fn key_of(arg: &Arg) -> String {
    arg.get_id().as_str().replace('_', "-")
}

fn variable_of(arg: &Arg) -> String {
    format!("{PREFIX}{}", arg.get_id().as_str().to_uppercase())
}

fn decode(bytes: &[u8]) -> Result<&str, String> {
    if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") {
        return Err("the file is UTF-16; save it as UTF-8".into());
    }
    let text = str::from_utf8(bytes).map_err(|error| {
        let line = 1 + bytes.iter().take(error.valid_up_to()).filter(|b| **b == b'\n').count();
        format!("line {line} is not UTF-8; save the file as UTF-8")
    })?;
    Ok(text.trim_start_matches('\u{feff}'))
}

fn find<'a>(args: &'a [Arg], key: &str) -> Result<&'a Arg> {
    let wanted = key.trim().to_lowercase().replace('_', "-");
    args.iter().find(|arg| key_of(arg) == wanted).ok_or_else(|| {
        let keys: Vec<_> = args.iter().map(key_of).collect();
        match closest(&wanted, keys.iter().map(String::as_str)) {
            Some(meant) => anyhow!("unknown key {key:?}; did you mean {meant:?}?"),
            None => anyhow!("unknown key {key:?}; the keys are {}", keys.join(", ")),
        }
    })
}

fn closest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let scored = known.map(|candidate| (strsim::jaro_winkler(word, candidate), candidate));
    let best = scored.max_by(|a, b| a.0.total_cmp(&b.0));
    best.filter(|(score, _)| *score > 0.88).map(|(_, candidate)| candidate)
}

/// A value as the words that would follow its flag. A table gives `NAME=value` words.
fn flatten(value: &DeValue<'_>) -> Result<Vec<String>> {
    let scalar = |value: &DeValue<'_>| match value {
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Integer(number) => Ok(number.as_str().to_owned()),
        DeValue::Float(number) => Ok(number.as_str().to_owned()),
        DeValue::Boolean(switch) => Ok(switch.to_string()),
        other => Err(anyhow!("expected text, a number or a boolean, found {}", other.type_str())),
    };
    match value {
        DeValue::Array(items) => items.iter().map(|item| scalar(item.get_ref())).collect(),
        DeValue::Table(table) => (table.iter())
            .map(|(name, value)| Ok(format!("{}={}", name.get_ref(), scalar(value.get_ref())?)))
            .collect(),
        DeValue::Integer(number) if number.radix() != 10 => bail!("write the number in decimal"),
        single => Ok(vec![scalar(single)?]),
    }
}

fn set_default(command: Command, arg: &Arg, mut values: Vec<String>) -> Result<Command> {
    if !matches!(arg.get_action(), ArgAction::Append) {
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
    let choices = arg.get_possible_values().into_iter().filter(|choice| !choice.is_hide_set());
    let choices: Vec<_> = choices.map(|choice| choice.get_name().to_owned()).collect();
    match error.source() {
        _ if !choices.is_empty() => bail!("{value:?} is not one of {}", choices.join(", ")),
        Some(why) => bail!("{value:?}: {why}"),
        None => bail!("{value:?} is not a possible value"),
    }
}

#[cfg(test)]
mod tests {
    use clap::FromArgMatches;
    use framewarden_supervisor::Bytes;

    use super::*;
    use crate::config::{HardLimit, Settings};

    fn load(text: impl AsRef<[u8]>, flags: &[&str]) -> Result<Settings, String> {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("a.toml");
        fs::write(&path, text).unwrap();
        let command = Settings::augment_args(Command::new("serve").no_binary_name(true));
        let command = with_file::<Settings>(command, &path).map_err(|e| format!("{e:#}"))?;
        Ok(Settings::from_arg_matches(&command.get_matches_from(flags)).unwrap())
    }

    #[test]
    fn a_file_is_read_as_people_save_it() {
        let text =
            "\u{feff}Memory = ' 16 GiB'\r\nhard_limit = 'Enforce '\r\nscheduler = 'a, b:1'\r\n";
        let settings = load(text, &[]).unwrap();
        assert_eq!(settings.memory, Some(Bytes(16 << 30)));
        assert_eq!(settings.hard_limit, HardLimit::Enforce);
        let schedulers: Vec<_> = settings.scheduler.iter().map(ToString::to_string).collect();
        assert_eq!(schedulers, ["a:8443", "b:1"]);
    }

    #[test]
    fn a_flag_replaces_a_list_from_the_file() {
        let settings = load("tags = ['a', 'b']", &["--tags", "c"]).unwrap();
        assert_eq!(settings.identity.tags, ["c"]);
    }

    #[test]
    fn errors_give_the_line_and_the_remedy() {
        let cases: [(&[u8], &str); 8] = [
            (b"\nschedular = 'a'", r#"line 2: unknown key "schedular"; did you mean "scheduler"?"#),
            (b"memory = 512", r#"line 1: memory: "512": a size needs a unit"#),
            (b"cores = [1, 2]", "line 1: cores: expected one value, found 2"),
            (b"run-as = 'root'", r#"line 1: run-as: "root" is not one of job, agent"#),
            (b"cores = 1\nmemory = 16G", "in `memory = 16G`"),
            (b"run-as = 'job'\nrun_as = 'agent'", "line 2: run_as is set twice"),
            (b"\xff\xfec\0", "UTF-16"),
            (b"\n# caf\xe9", "line 2 is not UTF-8"),
        ];
        for (text, expected) in cases {
            let error = load(text, &[]).unwrap_err();
            assert!(error.contains("a.toml") && error.contains(expected), "{error}");
        }
    }

    #[test]
    fn the_sample_config_and_the_manual_name_every_key() {
        let sample = include_str!("../../../packaging/framewarden.toml");
        let manual = include_str!("../../../docs/configuration.md");
        for key in args_of::<Settings>().iter().map(key_of) {
            assert!(sample.contains(&format!("\n#{key} = ")), "the sample lacks {key}");
            assert!(manual.contains(&format!("| `{key}` |")), "the manual lacks {key}");
        }
        let settings = sample.lines().filter_map(|line| line.strip_prefix('#'));
        let settings: Vec<_> =
            settings.filter(|line| line.starts_with(char::is_lowercase)).collect();
        assert_eq!(load(settings.join("\n"), &[]).err(), None);
    }
}

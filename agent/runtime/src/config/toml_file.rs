//! Our own files: the agent's config, and jobs.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use clap::{Arg, Args, Command};
use toml::de::{DeTable, DeValue};

use super::{
    file::{BACKSLASHES, File, refuse_mangled_path},
    layers::{self, Assignment},
    values,
};

/// Makes the keys of a TOML file the defaults of `A`'s flags in `command`.
pub fn with_file<A: Args>(command: Command, path: &Path) -> Result<Command> {
    layers::apply::<A>(command, &read::<A>(&File::read(path)?)?)
}

/// Reads a file's assignments. Each key must be one of `A`'s flags.
pub(super) fn read<A: Args>(file: &File<'_>) -> Result<Vec<Assignment>> {
    let table = DeTable::parse(&file.text).map_err(|error| {
        let line = file.line_at(error.span().map_or(0, |span| span.start));
        file.mistake(line, error.message().trim())
    })?;
    let mut pairs: Vec<_> = table.get_ref().iter().collect();
    pairs.sort_by_key(|(name, _)| name.span().start);

    let args = layers::args_of::<A>();
    let mut assignments = Vec::<Assignment>::new();
    for (name, value) in pairs {
        let place = file.place(file.line_at(name.span().start));
        let name = name.get_ref();
        let arg = layers::find(&args, name).with_context(|| place.clone())?;
        let key = layers::key_of(arg);
        let origin = format!("{place}: {name}");
        if assignments.iter().any(|earlier| earlier.key == key) {
            bail!("{origin} is set twice, in different spellings; remove one");
        }
        if let DeValue::Table(table) = value.get_ref()
            && !file.text.get(value.span()).is_some_and(|text| text.starts_with('{'))
        {
            refuse_misplaced_key(file, name, table, &args)?;
        }
        let values = flatten(value.get_ref()).and_then(|values| match layers::is_path(arg) {
            true => values.iter().map(|path| beside(file.path, path.trim())).collect(),
            false => Ok(values),
        });
        assignments.push(Assignment { key, values: values.context(origin.clone())?, origin });
    }
    Ok(assignments)
}

/// In TOML every line below `[env]` belongs to it, whatever it was meant for.
fn refuse_misplaced_key(
    file: &File<'_>,
    heading: &str,
    table: &DeTable<'_>,
    args: &[Arg],
) -> Result<()> {
    let is_key = |name: &str| name.contains(char::is_lowercase) && layers::find(args, name).is_ok();
    let Some(key) = table.keys().find(|name| is_key(name.get_ref())) else { return Ok(()) };
    let (place, key) = (file.place(file.line_at(key.span().start)), key.get_ref());
    bail!(
        "{place}: {key} stands below [{heading}], and so is no setting; move it above that line, \
         or write {heading} = {{ {key} = … }} if it belongs there"
    )
}

/// A value as the words that would follow its flag. A table gives `NAME=value` words.
fn flatten(value: &DeValue<'_>) -> Result<Vec<String>> {
    match value {
        DeValue::Array(items) => items.iter().map(|item| scalar(item.get_ref())).collect(),
        DeValue::Table(table) => (table.iter())
            .map(|(name, value)| Ok(format!("{}={}", name.get_ref(), scalar(value.get_ref())?)))
            .collect(),
        single => Ok(vec![scalar(single)?]),
    }
}

fn scalar(value: &DeValue<'_>) -> Result<String> {
    Ok(match value {
        DeValue::String(text) => refuse_mangled_path(text).map(|()| text.to_string())?,
        DeValue::Integer(number) if number.radix() != 10 => bail!("write the number in decimal"),
        DeValue::Integer(number) => number.as_str().to_owned(),
        DeValue::Float(number) => number.as_str().to_owned(),
        DeValue::Boolean(switch) => switch.to_string(),
        other => bail!("expected text, a number or a boolean, found {}", other.type_str()),
    })
}

/// A relative path starts from the folder of the file that has it.
fn beside(file: &Path, path: &str) -> Result<String> {
    ensure!(!path.contains(char::is_control), "found a control character{BACKSLASHES}");
    let is_for_windows =
        matches!(path.as_bytes(), [_, b':', b'\\' | b'/', ..] | [b'\\', b'\\', ..]);
    ensure!(cfg!(windows) || !is_for_windows, "{path} is a Windows path, and this is not Windows");
    let folder = file.parent().filter(|_| !path.is_empty()).unwrap_or(Path::new(""));
    Ok(folder.join(values::in_home(Path::new(path))?).to_string_lossy().into_owned())
}

#[cfg(test)]
mod tests {
    use framewarden_supervisor::Bytes;
    use proptest::prelude::*;

    use super::*;
    use crate::config::{HardLimit, Settings, sources::tests::load};

    fn ours(text: &str, flags: &[&str]) -> Result<Settings, String> {
        load(&File::of("a.toml", text), &[], flags)
    }

    #[test]
    fn keys_and_values_are_read_as_people_type_them() {
        let text = "Memory = ' 16 GiB'\nhard_limit = 'Enforce '\nscheduler = 'a, b:1'\n";
        let settings = ours(text, &[]).unwrap();
        assert_eq!(settings.memory, Some(Bytes(16 << 30)));
        assert_eq!(settings.hard_limit, HardLimit::Enforce);
        let schedulers: Vec<_> = settings.scheduler.iter().map(ToString::to_string).collect();
        assert_eq!(schedulers, ["a:8443", "b:1"]);
    }

    #[test]
    fn a_flag_replaces_a_list_from_the_file() {
        let settings = ours("tags = ['a', 'b']", &["--tags", "c"]).unwrap();
        assert_eq!(settings.identity.tags, ["c"]);
    }

    #[test]
    fn errors_give_the_line_and_the_remedy() {
        for (text, expected) in [
            ("\nschedular = 'a'", r#"line 2: unknown key "schedular"; did you mean "scheduler"?"#),
            ("memory = 512", r#"line 1: memory: "512": a size needs a unit"#),
            ("pressure = 'pause'", "line 1: pressure: frames are no longer paused for memory"),
            ("pressure-pause-after = '1s'", "no longer paused for memory; remove this setting"),
            ("cores = [1, 2]", "line 1: cores: expected one value, found 2"),
            ("run-as = 'root'", r#"line 1: run-as: "root" is not one of job, agent"#),
            ("cores =\u{a0}1", "line 1 has a no-break space"),
            ("cores = 1\nmemory = 16G", "in `memory = 16G`"),
            ("run_as = 'job'\nrun-as = 'agent'", "line 2: run-as is set twice"),
            (r#"state-dir = "C:\Users""#, r"write a Windows path as 'C:\dir'"),
            (r#"state-dir = "\\nas\temp""#, r"write a Windows path as 'C:\dir'"),
            (r#"shell = "C:\tools\bash.exe""#, r"write a Windows path as 'C:\dir'"),
        ] {
            let error = ours(text, &[]).unwrap_err();
            assert!(error.contains("a.toml") && error.contains(expected), "{error}");
        }
    }

    #[test]
    fn a_windows_path_is_for_windows() {
        match ours(r"state-dir = 'D:\state'", &[]) {
            Ok(settings) => assert!(cfg!(windows) && settings.state_dir().is_absolute()),
            Err(why) => assert!(!cfg!(windows) && why.contains("this is not Windows"), "{why}"),
        }
    }

    #[test]
    fn the_sample_config_and_the_manual_name_every_key() {
        let sample = include_str!("../../../../packaging/framewarden.toml");
        let manual = include_str!("../../../../docs/configuration.md");
        for key in layers::args_of::<Settings>().iter().map(layers::key_of) {
            assert!(sample.contains(&format!("\n#{key} = ")), "the sample lacks {key}");
            assert!(manual.contains(&format!("| `{key}` |")), "the manual lacks {key}");
        }
        let settings = sample.lines().filter_map(|line| line.strip_prefix('#'));
        let settings: Vec<_> =
            settings.filter(|line| line.starts_with(char::is_lowercase)).collect();
        assert_eq!(ours(&settings.join("\n"), &[]).err(), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_text_is_read_or_refused_with_a_line(
            text in r#"((tags|memory|state-dir|x) = )?([\[\]{}"'\\,=#\n é1G.]|tags|C:){0,12}"#,
        ) {
            if let Err(why) = ours(&text, &[]) {
                prop_assert!(why.starts_with("a.toml, line "), "{why}");
            }
        }
    }
}

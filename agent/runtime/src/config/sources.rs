//! Finding the agent's settings, and remembering where each came from.

use std::{
    io::{self, ErrorKind::PermissionDenied},
    path::Path,
};

use anyhow::{Result, anyhow};
use clap::{Arg, ArgMatches, Command, parser::ValueSource};
use framewarden_supervisor::Account;

use super::{
    Settings,
    file::File,
    layers::{self, Assignment, Layer, Provenance, Variables},
    rqd::{self, Dialect},
    toml_file,
};

/// The settings from every source but the flags.
pub struct Sources(Layer);

impl Sources {
    /// Reads the file that `--config` named, or else one that RQD's variables name, or else
    /// `installed`. `flags` are the command's own matches.
    pub fn find(
        named: Option<&Path>,
        installed: Option<&Path>,
        flags: &ArgMatches,
    ) -> Result<Self> {
        let variables = Variables::of_process();
        let has_scheduler = flags.value_source("scheduler") == Some(ValueSource::CommandLine)
            || variables.path("FRAMEWARDEN_SCHEDULER").is_some();
        let (path, dialect) = match named {
            Some(path) => (Some(path.to_owned()), None),
            None => match rqd::named_file(&variables)? {
                Some((dialect, path)) => (Some(path), Some(dialect)),
                // Whoever has set this agent up does not mean a variable left over from RQD.
                None if installed.is_some() || has_scheduler => (installed.map(Into::into), None),
                None => {
                    let dialect = Dialect::of_variables(&variables);
                    (dialect.and_then(|dialect| dialect.usual_file(&variables)), dialect)
                }
            },
        };
        let file = path.as_deref().map(File::read).transpose().map_err(|error| {
            let is_denied = error.downcast_ref().map(io::Error::kind) == Some(PermissionDenied);
            if is_denied && path.as_deref() == installed {
                return anyhow!(
                    "{error:#}; run this as an administrator, or name a file with --config"
                );
            }
            error
        })?;
        let dialect = dialect.or_else(|| Dialect::of_file(file.as_ref()?));
        let read = Self::read(file.as_ref(), dialect, &variables, Account::current().is_root())?;
        Ok(Self(Layer { file: path.clone(), ..read.0 }))
    }

    fn read(
        file: Option<&File<'_>>,
        dialect: Option<Dialect>,
        variables: &Variables,
        is_root: bool,
    ) -> Result<Self> {
        let mut layer = match (dialect, file) {
            (Some(dialect), _) => dialect.import(file, variables, is_root)?,
            (None, Some(file)) => {
                Layer { assignments: toml_file::read::<Settings>(file)?, ..Layer::default() }
            }
            (None, None) => Layer::default(),
        };
        layer.warnings.extend(rqd::unread_variables(variables, dialect));
        layer.assignments.extend(layers::from_variables::<Settings>(variables)?);
        Ok(Self(layer))
    }

    /// Makes these the defaults of the flags in `command`.
    pub fn beneath(&self, command: Command) -> Result<Command> {
        layers::apply::<Settings>(command, &self.0.assignments)
    }

    /// `matches` are those of the command that [`Self::beneath`] gave.
    pub fn provenance(self, matches: &ArgMatches) -> Provenance {
        let origin = |arg: &Arg| {
            if matches.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine) {
                return Some(format!("--{}", layers::key_of(arg)));
            }
            let last = self.0.assignments.iter().rfind(|given| given.key == layers::key_of(arg));
            last.map(|given| given.origin.clone())
        };
        let args = layers::args_of::<Settings>();
        let effective = args.iter().map(|arg| Assignment {
            key: layers::key_of(arg),
            values: (matches.get_raw(arg.get_id().as_str()).into_iter().flatten())
                .map(|value| value.to_string_lossy().into_owned())
                .collect(),
            origin: origin(arg).unwrap_or_else(|| layers::DEFAULT.into()),
        });
        let is_decided = args.iter().any(|arg| arg.get_id() == "run_as" && origin(arg).is_some());
        let undecided = self.0.unswitched.as_ref().filter(|_| !is_decided).map(|origin| {
            format!(
                "this config does not switch users ({origin}) and the agent is root, so whoever \
                 may submit a job would be root here; choose `--run-as job` to run frames as their \
                 jobs' users, or `--run-as agent` to run them all as root"
            )
        });
        let effective = effective.collect();
        Provenance { file: self.0.file, effective, undecided, warnings: self.0.warnings }
    }
}

#[cfg(windows)]
impl Settings {
    /// What `framewarden serve --config FILE` has.
    pub fn of_file(path: &Path) -> Result<Self> {
        use clap::{Args, FromArgMatches};

        let command = Self::augment_args(Command::new("serve"));
        let no_flags = command.clone().try_get_matches_from(["serve"])?;
        let sources = Sources::find(Some(path), None, &no_flags)?;
        let matches = sources.beneath(command)?.try_get_matches_from(["serve"])?;
        Ok(Self { provenance: sources.provenance(&matches), ..Self::from_arg_matches(&matches)? })
    }
}

#[cfg(test)]
pub(super) mod tests {
    use clap::{Args, FromArgMatches};

    use super::*;

    /// As `serve` would, under root.
    pub(in crate::config) fn load(
        file: &File<'_>,
        variables: &[(&str, &str)],
        flags: &[&str],
    ) -> Result<Settings, String> {
        let load = || {
            let variables = variables.iter().copied().collect();
            let sources = Sources::read(Some(file), Dialect::of_file(file), &variables, true)?;
            let command = Settings::augment_args(Command::new("serve").no_binary_name(true));
            let matches = sources.beneath(command)?.try_get_matches_from(flags)?;
            let provenance = sources.provenance(&matches);
            anyhow::Ok(Settings { provenance, ..Settings::from_arg_matches(&matches)? })
        };
        load().map_err(|error| format!("{error:#}"))
    }
}

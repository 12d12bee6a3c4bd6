//! Reading the command line, with a file and the environment beneath it.

use std::path::Path;

use anyhow::Result;
use clap::{ArgMatches, Command, CommandFactory, FromArgMatches};

use super::{Cli, config::Config, run, stub, submit::SubmitArgs};
use crate::{
    config::{Settings, layers},
    platform,
    stub::JobArgs,
};

/// Parses twice: first to learn which file is meant, then with that file's values as defaults.
/// It never exits the process, since a reload calls it too.
pub(super) fn parse() -> Result<Cli> {
    let matches = Cli::command().try_get_matches()?;
    let first = Cli::from_arg_matches(&matches)?;
    let installed = Some(platform::installed_config()).filter(|path| path.exists());
    let layered = match &first {
        Cli::Serve(args) => with_settings(&matches, args.config.as_deref()),
        Cli::Doctor(args) | Cli::Config(Config::Check(args)) => {
            with_settings(&matches, args.config.as_deref().or(installed.as_deref()))
        }
        Cli::Run(run::Args { file: Some(path), .. })
        | Cli::Stub(stub::Args { file: Some(path), .. })
        | Cli::Submit(SubmitArgs { file: Some(path), .. }) => {
            change_chosen(Cli::command(), &matches, |job| layers::with_file::<JobArgs>(job, path))
        }
        _ => return Ok(first),
    };
    Ok(Cli::from_arg_matches(&layered?.try_get_matches()?)?)
}

fn with_settings(matches: &ArgMatches, file: Option<&Path>) -> Result<Command> {
    change_chosen(Cli::command(), matches, |mut chosen| {
        if let Some(path) = file {
            chosen = layers::with_file::<Settings>(chosen, path)?;
        }
        layers::with_environment::<Settings>(chosen)
    })
}

/// Changes the innermost subcommand that `matches` names.
fn change_chosen(
    command: Command,
    matches: &ArgMatches,
    change: impl FnOnce(Command) -> Result<Command>,
) -> Result<Command> {
    let Some((name, below)) = matches.subcommand() else { return change(command) };
    let changed =
        change_chosen(command.find_subcommand(name).cloned().unwrap_or_default(), below, change)?;
    Ok(command.mut_subcommand(name, |_| changed))
}

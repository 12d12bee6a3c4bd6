//! Reading the command line, with a file and the environment beneath it.

use std::env;

use anyhow::{Context, Result};
use clap::{ArgMatches, Command, CommandFactory, FromArgMatches, error::ErrorKind};

use super::{Cli, SettingsArgs, config::Config, help, run, stub, submit::SubmitArgs};
use crate::{
    config::{Sources, with_file},
    platform,
    stub::JobArgs,
};

/// Parses twice: first to learn which file is meant, then with that file's values as defaults.
/// It never exits the process, since a reload calls it too.
pub(super) fn parse() -> Result<Cli> {
    let flags = Cli::command().try_get_matches().map_err(with_short_help)?;
    let mut cli = Cli::from_arg_matches(&flags)?;
    // The other commands that take settings are asked about the service.
    let is_serving = matches!(cli, Cli::Serve(_));
    match &mut cli {
        Cli::Serve(args)
        | Cli::Doctor(args)
        | Cli::Config(Config::Check(args) | Config::Show(args)) => {
            // One that this user may not see is an error, and no reason to take the defaults.
            let installed = Some(platform::installed_config())
                .filter(|path| !is_serving && path.try_exists().unwrap_or(true));
            let sources =
                Sources::find(args.config.as_deref(), installed.as_deref(), innermost(&flags))?;
            let matches = parse_again(&flags, |command| sources.beneath(command))?;
            *args = SettingsArgs::from_arg_matches(innermost(&matches))?;
            args.settings.provenance = sources.provenance(innermost(&matches));
        }
        Cli::Run(run::Args { file: Some(path), .. })
        | Cli::Stub(stub::Args { file: Some(path), .. })
        | Cli::Submit(SubmitArgs { file: Some(path), .. }) => {
            let mut variables = Vec::new();
            let matches = parse_again(&flags, |job| {
                with_file::<JobArgs>(job, path)
                    .inspect(|job| variables = JobArgs::variables_of_file(job))
            });
            let matches = match path.extension().is_some_and(|end| end.eq_ignore_ascii_case("toml"))
            {
                true => matches?,
                false => matches.with_context(|| {
                    format!(
                        "{} is taken for a job file, since a command goes after `--`",
                        path.display()
                    )
                })?,
            };
            cli = Cli::from_arg_matches(&matches)?;
            if let Cli::Run(run::Args { job, .. })
            | Cli::Stub(stub::Args { job, .. })
            | Cli::Submit(SubmitArgs { job, .. }) = &mut cli
            {
                job.keep_variables(variables);
            }
        }
        _ => {}
    }
    Ok(cli)
}

/// Clap can leave flags out of `-h` alone, but not commands, so this asks it again.
fn with_short_help(error: clap::Error) -> clap::Error {
    let is_short = match error.kind() {
        ErrorKind::DisplayHelp => env::args_os().any(|word| word == "-h"),
        kind => kind == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand,
    };
    let short = is_short.then(|| help::shorten(Cli::command()).try_get_matches().err());
    short.flatten().unwrap_or(error)
}

fn parse_again(
    first: &ArgMatches,
    change: impl FnOnce(Command) -> Result<Command>,
) -> Result<ArgMatches> {
    Ok(change_chosen(Cli::command(), first, change)?.try_get_matches()?)
}

fn innermost(matches: &ArgMatches) -> &ArgMatches {
    matches.subcommand().map_or(matches, |(_, below)| innermost(below))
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

//! `-h`, which fits a screen and shows what most people need. `--help` shows everything.

use clap::Command;

const COMMANDS: [&str; 12] = [
    "run", "serve", "stub", "submit", "ps", "status", "logs", "top", "usage", "kill", "doctor",
    "config",
];
const OF_JOBS: [&str; 6] = ["frames", "memory", "cores", "chunk", "output", "resume"];
const OF_AGENTS: [&str; 8] =
    ["config", "scheduler", "listen", "state-dir", "cores", "memory", "allow-users", "metrics"];

pub(super) fn shorten(program: Command) -> Command {
    let shorten = |command: Command| {
        let is_common = COMMANDS.contains(&command.get_name());
        with_common_flags(command).hide(!is_common)
    };
    let program = program.mut_subcommands(shorten).disable_help_subcommand(true);
    program.after_help("--help lists every command.")
}

fn with_common_flags(command: Command) -> Command {
    let name = command.get_name().to_owned();
    let is_common = |flag: &str| match &*name {
        "run" => OF_JOBS.contains(&flag) || flag == "image",
        "stub" => OF_JOBS.contains(&flag) || ["listen", "agents"].contains(&flag),
        "submit" => OF_JOBS.contains(&flag) || ["stub", "detach"].contains(&flag),
        "serve" | "doctor" | "check" | "show" => OF_AGENTS.contains(&flag),
        _ => !flag.starts_with("tls-") && flag != "attempt",
    };
    let is_whole = command.get_arguments().all(|arg| arg.get_long().is_none_or(is_common));
    let command = command.mut_subcommands(with_common_flags).mut_args(|arg| {
        let is_hidden = arg.is_hide_set() || !arg.get_long().is_none_or(is_common);
        arg.hide(is_hidden).hide_env(true).help_heading(None)
    });
    if is_whole { command } else { command.after_help("--help shows every flag.") }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::cli::Cli;

    const SCREEN_LINES: usize = 24;

    fn assert_fits(command: &mut Command) {
        let help = command.render_help().to_string();
        assert!(help.lines().count() <= SCREEN_LINES, "{help}");
        command.get_subcommands_mut().for_each(assert_fits);
    }

    #[test]
    fn the_short_help_of_every_command_fits_a_screen() {
        assert_fits(&mut shorten(Cli::command()).term_width(100));
    }

    #[test]
    fn whatever_is_called_common_exists() {
        let program = Cli::command();
        assert!(COMMANDS.iter().all(|name| program.find_subcommand(name).is_some()));
        for (name, flags) in [("run", &OF_JOBS[..]), ("serve", &OF_AGENTS)] {
            let args: Vec<_> = program.find_subcommand(name).unwrap().get_arguments().collect();
            assert!(flags.iter().all(|flag| args.iter().any(|arg| arg.get_long() == Some(flag))));
        }
    }
}

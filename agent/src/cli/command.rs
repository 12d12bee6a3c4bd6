//! The subcommands.

use clap::Parser;

use super::{
    SettingsArgs, config, connection, kill, lock, logs, pause, reservations, run, status, stub,
    submit, top, usage,
};
use crate::service;

/// Runs the frames of render and batch jobs, watches their memory, and says why each one ended.
#[derive(Parser)]
#[command(name = "framewarden", version, max_term_width = 100)]
#[allow(clippy::large_enum_variant, reason = "there is only ever one")]
pub(super) enum Cli {
    /// Run a job on this machine, with no set-up
    Run(run::Args),
    /// Be this host's agent for a scheduler
    Serve(SettingsArgs),
    /// Schedule jobs on agents that were started separately
    Stub(stub::Args),
    /// Hand a job to a running stub, and follow it
    Submit(submit::SubmitArgs),
    /// List a running stub's jobs
    Jobs(submit::JobsArgs),
    /// Follow a job on a running stub, without being its owner
    Follow(submit::FollowArgs),
    /// Cancel a job on a running stub
    Cancel(submit::CancelArgs),
    /// List an agent's running and recently finished frames
    Ps(status::PsArgs),
    /// Show one frame, or the host
    Status(status::StatusArgs),
    /// Sum up what finished frames used, by job and layer, and say what to reserve
    Usage(usage::Args),
    /// Watch the host and its frames, live
    Top(top::Args),
    /// Print a frame's log
    Logs(logs::Args),
    /// Kill a frame and all its processes, and say what happened
    Kill(kill::KillArgs),
    /// Stop all of a frame's processes, until `resume`
    Pause(pause::PauseArgs),
    /// Let a paused frame go on
    Resume(pause::ResumeArgs),
    /// Give back part of a frame's reservation
    Release(reservations::ReleaseArgs),
    /// Kill every frame but those that the scheduler still holds
    Reconcile(kill::ReconcileArgs),
    /// List or kill the clean-up that runs after frames
    Housekeeping(reservations::HousekeepingArgs),
    /// Keep cores from new frames, until `unlock` or a restart
    Lock(lock::Args),
    /// Offer locked cores again
    Unlock(lock::Args),
    /// Take no new frames, until `undrain`
    Drain(reservations::DrainArgs),
    /// Take frames again
    Undrain(connection::Connection),
    /// Check what this host can do, with the service's config unless another is named
    Doctor(SettingsArgs),
    /// Check or show the agent's settings
    #[command(subcommand)]
    Config(config::Config),
    /// Install, remove, start or stop the service
    #[command(subcommand)]
    Service(service::ServiceCommand),
    /// Be the main process of the frames' unit
    #[cfg(unix)]
    #[command(hide = true)]
    Anchor,
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_flags_are_consistent() {
        Cli::command().debug_assert();
    }
}

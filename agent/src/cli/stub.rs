//! `framewarden stub`

use std::path::PathBuf;

use anyhow::Result;

use super::StopSignals;
use crate::{
    config::SCHEDULER_PORT,
    net::{self, Address, Allowed},
    stub::{self, JobArgs, Options},
    text,
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// A job file; flags override its keys
    #[arg(value_name = "JOB.toml")]
    pub(super) file: Option<PathBuf>,

    /// Where agents report to
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8443")]
    #[arg(value_parser = Address::parser(SCHEDULER_PORT))]
    listen: Address,

    /// How many agents to wait for before starting
    #[arg(long, value_name = "N", default_value_t = 1)]
    agents: usize,

    /// Print one line of JSON for each attempt
    #[arg(long)]
    json: bool,

    #[command(flatten, next_help_heading = "Job")]
    job: JobArgs,

    #[command(flatten, next_help_heading = "Callers")]
    allowed: Allowed,
}

pub(super) async fn main(args: Args) -> Result<u8> {
    let _log = super::start_logging(tracing::Level::INFO);
    let job = args.job.into_job(args.file.as_deref())?;
    let stop = StopSignals::catch()?;
    let listener = net::bind(&args.listen).await?;
    let (address, agents) = (listener.local_addr()?, text::count(args.agents.max(1), "agent"));
    tracing::info!(
        "waiting for {agents}; start each with `framewarden serve --scheduler {address}`"
    );
    let options = Options { allowed: args.allowed, agents: args.agents, json: args.json };
    Ok(stub::drive(job, listener, options, stop).await)
}

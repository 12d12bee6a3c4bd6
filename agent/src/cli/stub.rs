//! `framewarden stub`

use std::{path::PathBuf, time::SystemTime};

use anyhow::Result;
use tracing::Level;

use super::{StopSignals, executor, progress::Progress};
use crate::{
    config::SCHEDULER_PORT,
    net::{Address, Allowed, Dialer, Listener, Tls},
    platform,
    stub::{Job, JobArgs, Options, Store, Stub},
    text,
    units::epoch_millis,
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// A job file; flags override its keys. With no job, the stub runs until it is stopped
    #[arg(value_name = "JOB.toml")]
    pub(super) file: Option<PathBuf>,

    /// Where agents report to, and jobs are submitted
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8443")]
    #[arg(value_parser = Address::parser(SCHEDULER_PORT))]
    listen: Address,

    /// How many agents to wait for before starting
    #[arg(long, value_name = "N", default_value_t = 1)]
    agents: usize,

    /// Where submitted jobs are kept, for the next start [default: one for this user and address]
    #[arg(long, value_name = "DIR", conflicts_with_all = ["file", "command"])]
    state_dir: Option<PathBuf>,

    /// Agents obey the scheduler with the highest [default: the time in milliseconds]
    #[arg(long, value_name = "N")]
    epoch: Option<u64>,

    /// Run only the frames that have not yet passed with this command
    #[arg(long)]
    resume: bool,

    /// Print one line of JSON for each attempt
    #[arg(long)]
    json: bool,

    #[command(flatten, next_help_heading = "Job")]
    pub(super) job: JobArgs,

    #[command(flatten, next_help_heading = "Callers")]
    allowed: Allowed,

    #[command(flatten, next_help_heading = "TLS")]
    tls: Tls,
}

pub(super) fn main(args: Args) -> Result<u8> {
    if args.file.is_none() && !args.job.has_command() {
        let _log = super::start_logging(Level::INFO)?;
        return super::block_on(async {
            let mut stop = executor::catch_stop()?;
            let mut stub = args.start(true, |waiting| tracing::info!("{waiting}")).await?;
            stop.next().await;
            tracing::info!(
                "stopping; frames run on, and jobs go on when the stub is started again"
            );
            stub.close().await;
            Ok(0)
        });
    }
    let job = args.job.clone().into_job(args.file.as_deref(), args.resume)?;
    let mut progress = Progress::of_new_job(&job, args.json)?;
    // The job's own progress says the rest.
    let _log = super::start_logging(Level::WARN)?;
    let followed = super::block_on(async {
        let mut stop = executor::catch_stop()?;
        let stub = args.start(false, |waiting| progress.note(waiting)).await?;
        run_job(stub, job, &mut progress, &mut stop).await
    });
    progress.finish(followed)
}

impl Args {
    async fn start(self, keeps_jobs: bool, say: impl FnOnce(String)) -> Result<Stub> {
        let listener = Listener::bind(&self.listen, &self.tls).await?;
        let address = listener.local_addr()?;
        // By its address, since that is how agents and submitters tell one stub from another.
        let own_dir = format!("{}_{}", address.ip(), address.port()).replace(':', "-");
        let own_dir =
            platform::default_state_dir().with_file_name("framewarden-stub").join(own_dir);
        let state_dir = self.state_dir.unwrap_or(own_dir);
        let options = Options {
            dialer: Dialer::new(&self.tls.client)?,
            allowed: self.allowed,
            epoch: self.epoch.unwrap_or(epoch_millis(SystemTime::now()).unsigned_abs()),
            agents: self.agents,
            store: keeps_jobs.then(|| Store::open(&state_dir)).transpose()?,
        };
        if keeps_jobs {
            tracing::info!("keeping jobs in {}", state_dir.display());
        }
        let stub = Stub::start(listener, options)?;
        let agents = text::count(self.agents.max(1), "agent");
        let address = match address.ip().is_unspecified() {
            true => format!("THIS-HOST:{}", address.port()),
            false => address.to_string(),
        };
        say(format!(
            "The stub is waiting for {agents}; start each with `framewarden serve --scheduler {address}`."
        ));
        Ok(stub)
    }
}

/// Runs a job on a stub of this process's own, and then closes the stub. It returns what
/// [`Progress::finish`] takes.
pub(super) async fn run_job(
    stub: Stub,
    job: Job,
    progress: &mut Progress,
    stop: &mut StopSignals,
) -> Result<Option<u8>> {
    let code = progress.follow(stub.submit(job), stop, Some(&|| stub.cancel_all())).await?;
    if !stop.is_repeated() {
        close(stub, stop).await;
    }
    Ok(code)
}

/// Waits for the jobs that others have submitted. A signal cancels them, and a second leaves.
async fn close(mut stub: Stub, stop: &mut StopSignals) {
    let _killing = executor::Killing::begin();
    while !stop.is_repeated() {
        tokio::select! {
            () = stub.close() => return,
            () = stop.next() => stub.cancel_all(),
        }
    }
}

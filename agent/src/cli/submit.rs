//! `framewarden submit`, `jobs`, `follow` and `cancel`

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::Args;
use framewarden_proto::v1::{
    CancelJobRequest, FollowJobRequest, ListJobsRequest, SubmitJobRequest, SubmitJobResponse,
    stub_client::StubClient, submit_job_response::Event,
};
use futures_util::{StreamExt, stream};
use tokio::sync::watch;

use super::{
    block_on,
    connection::Peer,
    executor, json, print,
    progress::Progress,
    reconnect::{self, with_first},
    show,
};
use crate::{
    config::SCHEDULER_PORT,
    net::{self, Address, Channel, ClientTls, Dialer},
    stub::{Job, JobArgs},
    text::{printable, printable_json},
};

#[derive(Args, Clone)]
struct Connection {
    /// The stub to use
    #[arg(long, value_name = "ADDR", env = "FRAMEWARDEN_STUB", default_value = "127.0.0.1:8443")]
    #[arg(value_parser = Address::parser(SCHEDULER_PORT))]
    stub: Address,

    #[command(flatten)]
    tls: ClientTls,
}

#[derive(Args)]
pub(super) struct SubmitArgs {
    /// A job file; flags override its keys
    #[arg(value_name = "JOB.toml")]
    pub(super) file: Option<PathBuf>,

    /// Print the job's id and leave it running. Otherwise the job ends if this command does
    #[arg(long)]
    detach: bool,

    /// Run only the frames that have not yet passed with this command
    #[arg(long)]
    resume: bool,

    /// Print one line of JSON for each attempt
    #[arg(long, conflicts_with = "detach")]
    json: bool,

    #[command(flatten)]
    connection: Connection,

    #[command(flatten, next_help_heading = "Job")]
    pub(super) job: JobArgs,
}

#[derive(Args)]
pub(super) struct CancelArgs {
    /// Its name, or its id
    #[arg(value_name = "JOB")]
    job_id: String,

    #[command(flatten)]
    connection: Connection,
}

#[derive(Args)]
pub(super) struct FollowArgs {
    /// Its name, or its id
    #[arg(value_name = "JOB")]
    job_id: String,

    /// Print one line of JSON for each attempt
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    connection: Connection,
}

#[derive(Args)]
pub(super) struct JobsArgs {
    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    connection: Connection,
}

pub(super) fn submit(
    SubmitArgs { file, detach, resume, json, connection, job }: SubmitArgs,
) -> Result<u8> {
    let job = job.into_job(file.as_deref(), resume)?;
    let job_id = job.id.clone();
    let mut progress = Progress::of_new_job(&job, json)?;
    let followed = block_on(hand_over(job, detach, &connection, &mut progress));
    if detach && matches!(followed, Ok(None)) {
        print(&job_id)?;
    }
    progress.finish(followed)
}

/// Returns what [`Progress::finish`] takes.
async fn hand_over(
    job: Job,
    detach: bool,
    connection: &Connection,
    progress: &mut Progress,
) -> Result<Option<u8>> {
    let job_id = job.id.clone();
    let request = SubmitJobRequest { job: Some(job.into()), detach, after: Some(0) };
    let call = |channel| async {
        with_first(StubClient::new(channel).submit_job(request.clone()).await).await
    };
    // Before the call, since frames may start before its answer is here.
    let mut stop = executor::catch_stop()?;
    let _killing = executor::Killing::begin();
    let (stub, submission) = (connection.peer(), watch::Sender::new(Some(request.clone())));
    let channel = connection.channel()?;
    let accepted = async {
        let answer = stub.call(call).await?;
        let mut updates = reconnect::for_ever(answer, channel.clone(), submission.subscribe());
        loop {
            match updates.next().await.context("the stub has not taken the job")? {
                Ok(SubmitJobResponse { event: Some(Event::Note(note)), .. }) => {
                    progress.note(printable(&note))
                }
                Ok(first) => return anyhow::Ok(stream::iter([Ok(first)]).chain(updates)),
                Err(refusal) => bail!("{}", net::describe(&refusal)),
            }
        }
    };
    let impatience = async {
        stop.next().await;
        progress.note(format!(
            "Stopping: waiting for the stub, to cancel {job_id}. Interrupt again not to wait."
        ));
        stop.next().await;
    };
    let updates = tokio::select! {
        biased;
        () = impatience => return Ok(stop.exit_code()),
        updates = accepted => updates?,
    };
    let start_cancel = || {
        submission.send_replace(None);
        let (stub, request) = (channel.clone(), CancelJobRequest { job_id: job_id.clone() });
        tokio::spawn(async move {
            let call = || async { StubClient::new(stub.clone()).cancel_job(request.clone()).await };
            let _ = net::until_answered(call).await;
        });
    };
    match (detach, stop.exit_code()) {
        (true, None) => Ok(None),
        (true, code) => {
            cancel(CancelArgs { job_id, connection: connection.clone() }).await.map(|_| code)
        }
        (false, _) => progress.follow(updates, &mut stop, Some(&start_cancel)).await,
    }
}

pub(super) fn follow(FollowArgs { job_id, json, connection }: FollowArgs) -> Result<u8> {
    let request = FollowJobRequest { job_id, after: Some(0) };
    let call = |channel| async {
        with_first(StubClient::new(channel).follow_job(request.clone()).await).await
    };
    let mut progress = Progress::new(json)?;
    let followed = block_on(async {
        let answer = connection.peer().call(call).await?;
        let updates = reconnect::for_ever(answer, connection.channel()?, watch::channel(None).1);
        progress.follow(updates, &mut executor::catch_stop()?, None).await
    });
    progress.finish(followed)
}

pub(super) async fn jobs(JobsArgs { json, connection }: JobsArgs) -> Result<u8> {
    let call = |channel| async { StubClient::new(channel).list_jobs(ListJobsRequest {}).await };
    let jobs = connection.peer().call(call).await?.jobs;
    if json {
        let jobs: serde_json::Value = jobs.iter().map(json::job).collect();
        return print(&printable_json(&format!("{jobs:#}")));
    }
    print(&show::jobs(&jobs))
}

pub(super) async fn cancel(CancelArgs { job_id, connection }: CancelArgs) -> Result<u8> {
    let request = CancelJobRequest { job_id };
    connection
        .peer()
        .call(|channel| async { StubClient::new(channel).cancel_job(request.clone()).await })
        .await?;
    Ok(0)
}

impl Connection {
    fn channel(&self) -> Result<Channel> {
        Ok(Dialer::new(&self.tls)?.channel(&self.stub)?)
    }

    fn peer(&self) -> Peer<'_> {
        Peer {
            address: &self.stub,
            tls: &self.tls,
            kind: "stub",
            command: "stub",
            extra_time: Default::default(),
        }
    }
}

//! `framewarden ps` and `framewarden status`

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use framewarden_proto::v1::{self, stub_client::StubClient};

use super::{
    connection::{Client, Connection, Target, Targets, ask_each, print_as},
    filter::FilterArgs,
    json,
    output::{print, warn},
    runs::Run,
    show,
};
use crate::{
    net::{self, Dialer},
    text::printable,
};

#[derive(Args)]
pub(super) struct PsArgs {
    /// Leave finished frames out
    #[arg(long)]
    running: bool,

    /// Show every finished frame that the agent remembers, as --json does, and not the last ten
    #[arg(short, long, conflicts_with = "running")]
    all: bool,
    /// Only frames that ended with any status but 0
    #[arg(long, conflicts_with = "running")]
    failed: bool,
    #[command(flatten)]
    filter: FilterArgs,

    #[command(flatten)]
    agents: Targets,
}

#[derive(Args)]
pub(super) struct StatusArgs {
    /// An attempt or frame id, the start of one, or a frame's name or number [default: the host]
    id: Option<String>,

    #[command(flatten)]
    connection: Connection,
}

/// The exit code is 1 if an agent was left out.
pub(super) async fn ps(PsArgs { running, all, failed, filter, agents }: PsArgs) -> Result<u8> {
    let mut filter = v1::Filter { failed, ..filter.into() };
    // Whoever filters wants every match.
    let all = all || filter != v1::Filter::default();
    let targets = agents.list().await?;
    let run = targets.first().and_then(Target::run);
    // All of a run's frames are wanted, also those that only their compact records still show.
    filter.since_ms = filter.since_ms.max(run.is_some().into());
    let request = v1::ListFramesRequest { include_finished: !running, filter: Some(filter) };
    let ask = async |target: &Target| {
        let answer = target.call(Duration::ZERO, request.clone(), Client::list_frames).await?;
        if answer.is_truncated {
            warn("too many frames match, so the oldest are left out; narrow the search");
        }
        Ok((target.address().to_string(), answer.frames))
    };
    let mut answers = ask_each(&targets, ask).await?;
    answers.sort_by(|(one, _), (other, _)| one.cmp(other));

    let rows: Vec<_> = (answers.iter())
        .flat_map(|(host, frames)| frames.iter().map(move |frame| (&**host, frame)))
        .collect();
    let for_people = || show::frames(&rows, all, targets.len() > 1);
    print_as(agents.json, || rows.iter().map(json::listed_frame).collect(), for_people)?;
    if let Some(run) = run.filter(|run| run.is_live && !agents.json) {
        for sentence in why_frames_wait(run).await.unwrap_or_default() {
            print(&printable(&sentence))?;
        }
    }
    Ok((answers.len() < targets.len()).into())
}

/// `None` if its stub does not answer, as when the run has just ended.
async fn why_frames_wait(run: &Run) -> Option<Vec<String>> {
    let mut stub = StubClient::new(Dialer::default().channel(&run.note.stub.into()).ok()?);
    let listed = net::within(net::DEADLINE, stub.list_jobs(v1::ListJobsRequest {})).await.ok()?;
    let sentences = listed.into_inner().jobs.into_iter().map(|job| job.waiting);
    Some(sentences.filter(|sentence| !sentence.is_empty()).collect())
}

pub(super) async fn status(StatusArgs { id, mut connection }: StatusArgs) -> Result<u8> {
    connection.target.prefer_run().await?;
    let Some(id) = id else {
        let host = connection.target.host().await?;
        return connection.print(|| json::host(&host), || show::host(&host));
    };
    let frame = connection.target.frame(id).await?;
    connection.print(|| json::frame(&frame), || show::frame(&frame))
}

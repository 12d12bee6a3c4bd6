//! The commands that ask a running agent: `ps`, `status` and `kill`.

use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::Args;
use framewarden_proto::v1::{self, agent_client::AgentClient};
use tonic::{Code, Response, Status, transport::Channel};

use super::{json, print, show};
use crate::{
    cause,
    config::AGENT_PORT,
    net::{self, Address},
};

const DEADLINE: Duration = Duration::from_secs(15);

#[derive(Args)]
pub(super) struct Connection {
    /// The agent to ask
    #[arg(long, value_name = "ADDR", env = "FRAMEWARDEN_AGENT", default_value = "127.0.0.1:8444")]
    #[arg(value_parser = Address::parser(AGENT_PORT))]
    agent: Address,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub(super) struct PsArgs {
    /// Leave finished frames out
    #[arg(long)]
    running: bool,

    /// Show every finished frame that the agent remembers, as --json does, and not the last ten
    #[arg(short, long, conflicts_with = "running")]
    all: bool,

    #[command(flatten)]
    connection: Connection,
}

#[derive(Args)]
pub(super) struct StatusArgs {
    /// An attempt or frame id, the start of one, or a frame's name or number [default: the host]
    id: Option<String>,

    #[command(flatten)]
    connection: Connection,
}

#[derive(Args)]
pub(super) struct KillArgs {
    /// An attempt or frame id, the start of one, or a frame's name or number
    id: String,

    /// The cause to record, which decides the exit status: frame_overboard reports 33
    #[arg(long, default_value = "user_request", value_parser = requestable_cause)]
    cause: v1::KillCause,

    /// Words for the frame's log
    #[arg(long, value_name = "TEXT", default_value = "framewarden kill")]
    reason: String,

    #[command(flatten)]
    connection: Connection,
}

pub(super) async fn ps(PsArgs { running, all, connection }: PsArgs) -> Result<u8> {
    let request = v1::ListFramesRequest { include_finished: !running };
    let frames = connection.call(async |client| client.list_frames(request).await).await?.frames;
    connection.print(frames.iter().map(json::frame).collect(), || show::frames(&frames, all))
}

pub(super) async fn status(StatusArgs { id, connection }: StatusArgs) -> Result<u8> {
    let Some(id) = id else {
        let answer =
            connection.call(async |client| client.get_host(v1::GetHostRequest {}).await).await?;
        let host = answer.host.unwrap_or_default();
        return connection.print(json::host(&host), || show::host(&host));
    };
    let answer =
        connection.call(async |client| client.get_frame(v1::GetFrameRequest { id }).await).await?;
    let frame = answer.frame.unwrap_or_default();
    connection.print(json::frame(&frame), || show::frame(&frame))
}

pub(super) async fn kill(KillArgs { id, cause, reason, connection }: KillArgs) -> Result<u8> {
    let request = v1::KillFrameRequest { id, cause: cause.into(), reason };
    let frame = connection
        .call(async |client| client.kill_frame(request).await)
        .await?
        .frame
        .unwrap_or_default();
    connection.print(json::frame(&frame), || show::headline(&frame))
}

impl Connection {
    async fn call<T>(
        &self,
        call: impl AsyncFnOnce(&mut AgentClient<Channel>) -> Result<Response<T>, Status>,
    ) -> Result<T> {
        let agent = &self.agent;
        let mut client = AgentClient::new(agent.channel()?).max_decoding_message_size(64 << 20);
        match tokio::time::timeout(DEADLINE, call(&mut client)).await {
            Ok(Ok(answer)) => Ok(answer.into_inner()),
            Ok(Err(status)) if status.code() == Code::Unavailable => Err(anyhow!(
                "cannot reach an agent at {agent}: {}; start one with `framewarden serve`, or name \
                 another with --agent",
                net::describe(&status)
            )),
            Ok(Err(status)) if status.code() == Code::Unimplemented => {
                Err(anyhow!("{agent} is not a framewarden agent, or is too old for this command"))
            }
            Ok(Err(status)) => Err(anyhow!("{agent}: {}", net::describe(&status))),
            Err(_) => Err(anyhow!("the agent at {agent} did not answer in {DEADLINE:?}")),
        }
    }

    fn print(
        &self,
        for_scripts: serde_json::Value,
        for_people: impl FnOnce() -> String,
    ) -> Result<u8> {
        print(&if self.json { format!("{for_scripts:#}") } else { for_people() })
    }
}

/// Takes `frame_overboard`, `frame-overboard` and `FrameOverboard` alike.
fn requestable_cause(text: &str) -> Result<v1::KillCause, String> {
    let letters = |name: &str| name.replace(['_', '-', ' '], "").to_lowercase();
    let causes = cause::REQUESTABLE.map(|(wire, _)| wire);
    let found = causes.into_iter().find(|known| letters(&cause::name(*known)) == letters(text));
    found.ok_or_else(|| format!("the causes are {}", causes.map(cause::name).join(", ")))
}

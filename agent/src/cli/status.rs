//! `framewarden ps` and `framewarden status`

use anyhow::Result;
use clap::Args;
use framewarden_proto::v1;

use super::{
    connection::{Client, Connection},
    json, show,
};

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

pub(super) async fn ps(PsArgs { running, all, connection }: PsArgs) -> Result<u8> {
    let frames = connection
        .call(v1::ListFramesRequest { include_finished: !running }, Client::list_frames)
        .await?
        .frames;
    connection.print(|| frames.iter().map(json::frame).collect(), || show::frames(&frames, all))
}

pub(super) async fn status(StatusArgs { id, connection }: StatusArgs) -> Result<u8> {
    let Some(id) = id else {
        let host = connection.target.host().await?;
        return connection.print(|| json::host(&host), || show::host(&host));
    };
    let frame = connection.target.frame(id).await?;
    connection.print(|| json::frame(&frame), || show::frame(&frame))
}

//! `framewarden pause` and `framewarden resume`

use anyhow::Result;
use clap::Args;
use framewarden_proto::v1;

use super::{
    connection::{Client, Connection},
    json, show,
};

#[derive(Args)]
pub(super) struct ResumeArgs {
    /// An attempt or frame id, the start of one, or a frame's name or number
    id: String,

    #[command(flatten)]
    connection: Connection,
}

#[derive(Args)]
pub(super) struct PauseArgs {
    /// Words for `status` and the frame's log
    #[arg(long, value_name = "TEXT", default_value = "framewarden pause")]
    reason: String,

    #[command(flatten)]
    frame: ResumeArgs,
}

pub(super) async fn pause(PauseArgs { reason, frame }: PauseArgs) -> Result<u8> {
    let ResumeArgs { id, mut connection } = frame;
    connection.target.prefer_live_run();
    let answer = connection.call(v1::PauseFrameRequest { id, reason }, Client::pause_frame).await?;
    print(&connection, &answer.frame.unwrap_or_default())
}

pub(super) async fn resume(ResumeArgs { id, mut connection }: ResumeArgs) -> Result<u8> {
    connection.target.prefer_live_run();
    let answer = connection.call(v1::ResumeFrameRequest { id }, Client::resume_frame).await?;
    print(&connection, &answer.frame.unwrap_or_default())
}

fn print(connection: &Connection, frame: &v1::Frame) -> Result<u8> {
    connection.print(|| json::frame(frame), || show::headline(frame))
}

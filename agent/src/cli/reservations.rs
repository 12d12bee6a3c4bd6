//! `framewarden release`, `housekeeping`, `drain` and `undrain`

use std::env;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use framewarden_proto::v1::{self, KillResult, release_request};
use framewarden_supervisor::Bytes;
use serde_json::json;

use super::{
    connection::{Client, Connection},
    json,
    kill::Wait,
    show,
};
use crate::{
    api::{convert, names},
    config::values,
    model::{Resources, TOKEN_VARIABLE},
    units::Cores,
};

#[derive(Args)]
pub(super) struct ReleaseArgs {
    /// A frame, named as for `status` [default: the frame that runs this command]
    id: Option<String>,

    /// Cores to give back
    #[arg(long, value_name = "N")]
    cores: Option<Cores>,

    /// GPUs to give back
    #[arg(long, value_name = "N", default_value_t = 0)]
    gpus: u32,

    /// Memory to give back
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    memory: Option<Bytes>,

    /// Give everything back
    #[arg(long, conflicts_with_all = ["cores", "gpus", "memory"])]
    all: bool,

    #[command(flatten)]
    connection: Connection,
}

#[derive(Args)]
pub(super) struct HousekeepingArgs {
    #[command(subcommand)]
    command: Housekeeping,

    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Housekeeping {
    /// List the frames whose housekeeping is running
    List,
    /// Kill the housekeeping after a frame, which drains the host
    Kill {
        /// The frame, named as for `status`
        id: String,

        #[command(flatten)]
        wait: Wait,
    },
}

#[derive(Args)]
pub(super) struct DrainArgs {
    /// Why, for whoever finds the host drained
    reason: Vec<String>,

    #[command(flatten)]
    connection: Connection,
}

pub(super) async fn release(
    ReleaseArgs { id, cores, gpus, memory, all, connection }: ReleaseArgs,
) -> Result<u8> {
    let frame = match id {
        Some(id) => release_request::Frame::Id(id),
        None => release_request::Frame::Token(
            env::var(TOKEN_VARIABLE).ok().context("name a frame, or run this inside one")?,
        ),
    };
    let part = match all {
        true => v1::Resources { cores: Cores::MAX, gpus: u32::MAX, memory_kib: u64::MAX },
        false => convert::write_resources(Resources {
            cores: cores.unwrap_or_default(),
            gpus,
            memory: memory.unwrap_or_default(),
        }),
    };
    let request = v1::ReleaseRequest {
        frame: Some(frame),
        request_id: uuid::Uuid::new_v4().into(),
        resources: Some(part),
    };
    let answer = connection.call(request, Client::release).await?;
    let for_scripts = json!({ "left": json::resources(answer.left), "is_anything_left": answer.is_anything_left });
    connection
        .print(|| for_scripts, || format!("The frame has {} left.", show::resources(answer.left)))
}

pub(super) async fn housekeeping(
    HousekeepingArgs { command, connection }: HousekeepingArgs,
) -> Result<u8> {
    let Housekeeping::Kill { id, wait } = command else {
        let frames = connection
            .call(v1::ListHousekeepingRequest {}, Client::list_housekeeping)
            .await?
            .frames;
        return connection
            .print(|| frames.iter().map(json::frame).collect(), || show::housekeeping(&frames));
    };
    let request = v1::KillHousekeepingRequest { id, wait_ms: wait.millis() };
    let result =
        connection.target.call(wait.time, request, Client::kill_housekeeping).await?.result();
    let verdict = match result {
        KillResult::Killed => "Killed. The host is drained until `framewarden undrain`.",
        KillResult::AlreadyFinished => "It had already ended.",
        _ => "Not gone yet. Its frame's resources stay booked until it is.",
    };
    connection.print(|| json!({ "result": names::kill_result(result) }), || verdict.into())?;
    Ok(wait.exit_code(result))
}

pub(super) async fn drain(DrainArgs { reason, connection }: DrainArgs) -> Result<u8> {
    let host = connection
        .call(v1::DrainRequest { reason: reason.join(" ") }, Client::drain)
        .await?
        .host
        .unwrap_or_default();
    connection.print(|| json::host(&host), || show::host(&host))
}

pub(super) async fn undrain(connection: Connection) -> Result<u8> {
    let host =
        connection.call(v1::UndrainRequest {}, Client::undrain).await?.host.unwrap_or_default();
    connection.print(|| json::host(&host), || show::host(&host))
}

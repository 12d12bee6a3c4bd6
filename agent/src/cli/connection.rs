//! Calling an agent or a stub from the command line.

use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use framewarden_proto::v1::agent_client::AgentClient;
use tonic::{Code, Response, Status, transport::Channel};

use super::print;
use crate::{
    api::AGENT_VARIABLE,
    config::AGENT_PORT,
    net::{self, Address, ClientTls},
};

/// Every call is safe to repeat, so one that is lost gets this many tries.
const TRIES: u32 = 3;

pub(super) type Client = AgentClient<Channel>;

/// The flags of every command that asks an agent.
#[derive(Args)]
pub(super) struct Connection {
    /// The agent to ask
    #[arg(long, value_name = "ADDR", env = AGENT_VARIABLE, default_value = "127.0.0.1:8444", global = true)]
    #[arg(value_parser = Address::parser(AGENT_PORT))]
    agent: Address,

    /// Print JSON
    #[arg(long, global = true)]
    json: bool,

    #[command(flatten)]
    tls: ClientTls,
}

impl Connection {
    pub(super) async fn call<R: Clone, T>(
        &self,
        request: R,
        call: impl AsyncFn(&mut Client, R) -> Result<Response<T>, Status>,
    ) -> Result<T> {
        self.call_patiently(Duration::ZERO, request, call).await
    }

    /// For a call that may take `patience` by design.
    pub(super) async fn call_patiently<R: Clone, T>(
        &self,
        patience: Duration,
        request: R,
        call: impl AsyncFn(&mut Client, R) -> Result<Response<T>, Status>,
    ) -> Result<T> {
        let peer = Peer {
            address: &self.agent,
            tls: &self.tls,
            kind: "agent",
            command: "serve",
            patience,
        };
        peer.call(|channel| async {
            call(&mut Client::new(channel).max_decoding_message_size(64 << 20), request.clone())
                .await
        })
        .await
    }

    pub(super) fn print(
        &self,
        for_scripts: serde_json::Value,
        for_people: impl FnOnce() -> String,
    ) -> Result<u8> {
        print(&if self.json { format!("{for_scripts:#}") } else { for_people() })
    }
}

pub(super) struct Peer<'a> {
    pub(super) address: &'a Address,
    pub(super) tls: &'a ClientTls,
    /// What it is, which is also the flag that names it, and the command that starts one.
    pub(super) kind: &'static str,
    pub(super) command: &'static str,
    pub(super) patience: Duration,
}

impl Peer<'_> {
    pub(super) async fn call<T, F>(&self, call: impl Fn(Channel) -> F) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let Self { address, tls, kind, command, patience } = self;
        let dialer = tls.dialer()?;
        let mut tries = 1..TRIES;
        let status = loop {
            match net::within(net::DEADLINE + *patience, call(dialer.channel(address)?)).await {
                Ok(answer) => return Ok(answer.into_inner()),
                Err(status) if net::is_unanswered(&status) && tries.next().is_some() => {}
                Err(status) => break status,
            }
        };
        let why = net::describe(&status);
        match status.code() {
            Code::Unimplemented => {
                bail!("{address} is not a framewarden {kind}, or is too old for this command")
            }
            _ if net::is_unanswered(&status) => bail!(
                "cannot reach the {kind} at {address}: {why}; start one with `framewarden {command}`, name another with --{kind}, or check --tls-ca"
            ),
            _ => bail!("{address}: {why}"),
        }
    }
}

//! Calling an agent or a stub from the command line.

use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use clap::Args;
use framewarden_proto::v1::{self, agent_client::AgentClient};
use tonic::{Code, Status, transport::Channel};

use super::print;
use crate::{
    config::AGENT_PORT,
    model::AGENT_VARIABLE,
    net::{self, Address, Answer, ClientTls, Dialer},
    text::printable_json,
};

/// How many tries a call gets that is lost, and safe to repeat.
const TRIES: u32 = 3;

pub(super) type Client = AgentClient<Channel>;

/// The flags of every command that asks an agent.
#[derive(Args)]
pub(super) struct Target {
    /// The agent to ask
    #[arg(long, value_name = "ADDR", env = AGENT_VARIABLE, default_value = "127.0.0.1:8444", global = true)]
    #[arg(value_parser = Address::parser(AGENT_PORT))]
    agent: Address,

    #[command(flatten)]
    tls: ClientTls,
}

/// The flags of those that print one answer.
#[derive(Args)]
pub(super) struct Connection {
    #[command(flatten)]
    pub(super) target: Target,

    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

impl Target {
    pub(super) fn new(agent: Address, tls: ClientTls) -> Self {
        Self { agent, tls }
    }

    pub(super) async fn host(&self) -> Result<v1::Host> {
        let answer = self.call(Duration::ZERO, v1::GetHostRequest {}, Client::get_host).await?;
        Ok(answer.host.unwrap_or_default())
    }

    /// The latest attempt of the frame that a person means by `id`.
    pub(super) async fn frame(&self, id: String) -> Result<v1::Frame> {
        let answer =
            self.call(Duration::ZERO, v1::GetFrameRequest { id }, Client::get_frame).await?;
        Ok(answer.frame.unwrap_or_default())
    }

    /// Makes a call that is safe to repeat, and that may take `extra_time` beyond the deadline.
    pub(super) async fn call<R: Clone, T>(
        &self,
        extra_time: Duration,
        request: R,
        call: impl AsyncFn(&mut Client, R) -> Answer<T>,
    ) -> Result<T> {
        let call = |channel| async { call(&mut client_on(channel), request.clone()).await };
        self.peer(extra_time).call(call).await
    }

    /// Makes a call that would count twice if it were repeated.
    pub(super) async fn call_once<T, F>(&self, call: impl Fn(Channel) -> F) -> Result<T>
    where
        F: Future<Output = Answer<T>>,
    {
        self.peer(Duration::ZERO).try_up_to(1, call).await
    }

    /// A client for many calls, or a stream. It connects when it is first used.
    pub(super) fn client(&self) -> Result<Client> {
        Ok(client_on(Dialer::new(&self.tls)?.channel(&self.agent)?))
    }

    pub(super) fn explain(&self, status: &Status) -> Error {
        self.peer(Duration::ZERO).explain(status)
    }

    fn peer(&self, extra_time: Duration) -> Peer<'_> {
        Peer { address: &self.agent, tls: &self.tls, kind: "agent", command: "serve", extra_time }
    }
}

fn client_on(channel: Channel) -> Client {
    Client::new(channel).max_decoding_message_size(64 << 20)
}

impl Connection {
    pub(super) async fn call<R: Clone, T>(
        &self,
        request: R,
        call: impl AsyncFn(&mut Client, R) -> Answer<T>,
    ) -> Result<T> {
        self.target.call(Duration::ZERO, request, call).await
    }

    pub(super) fn print(
        &self,
        for_scripts: impl FnOnce() -> serde_json::Value,
        for_people: impl FnOnce() -> String,
    ) -> Result<u8> {
        print(&if self.json {
            printable_json(&format!("{:#}", for_scripts()))
        } else {
            for_people()
        })
    }
}

pub(super) struct Peer<'a> {
    pub(super) address: &'a Address,
    pub(super) tls: &'a ClientTls,
    /// What it is, which is also the flag that names it, and the command that starts one.
    pub(super) kind: &'static str,
    pub(super) command: &'static str,
    pub(super) extra_time: Duration,
}

impl Peer<'_> {
    pub(super) async fn call<T, F>(&self, call: impl Fn(Channel) -> F) -> Result<T>
    where
        F: Future<Output = Answer<T>>,
    {
        self.try_up_to(TRIES, call).await
    }

    async fn try_up_to<T, F>(&self, tries: u32, call: impl Fn(Channel) -> F) -> Result<T>
    where
        F: Future<Output = Answer<T>>,
    {
        let dialer = Dialer::new(self.tls)?;
        let mut tried = 0;
        loop {
            tried += 1;
            let call = call(dialer.channel(self.address)?);
            match net::within(net::DEADLINE + self.extra_time, call).await {
                Ok(answer) => return Ok(answer.into_inner()),
                Err(status) if net::is_unanswered(&status) && tried < tries => {}
                Err(status) => return Err(self.explain(&status)),
            }
        }
    }

    fn explain(&self, status: &Status) -> Error {
        let Self { address, kind, command, .. } = self;
        let why = net::describe(status);
        match status.code() {
            Code::Unimplemented => {
                anyhow!("{address} is not a framewarden {kind}, or is too old for this command")
            }
            _ if net::is_unanswered(status) => anyhow!(
                "cannot reach the {kind} at {address}: {why}; start one with `framewarden {command}`, name another with --{kind}, or check --tls-ca and --tls-cert"
            ),
            _ => anyhow!("{address}: {why}"),
        }
    }
}

//! Calling an agent or a stub from the command line.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    time::Duration,
};

use anyhow::{Error, Result, anyhow, ensure};
use clap::Args;
use framewarden_proto::v1::{self, agent_client::AgentClient};
use futures_util::{StreamExt, stream};
use tokio::{
    net::TcpStream,
    time::{sleep, timeout},
};
use tonic::{Code, Status};

use super::{
    output::warn,
    print,
    runs::{self, Run},
};
use crate::{
    config::AGENT_PORT,
    model::AGENT_VARIABLE,
    net::{self, Address, Answer, Channel, ClientTls, Dialer},
    text::printable_json,
};

/// How many tries a call gets that is lost, and safe to repeat.
const TRIES: u32 = 3;
const AGENTS_AT_ONCE: usize = 64;
const USUAL_AGENT: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), AGENT_PORT);
/// The kernel connects at once to a port that anybody listens on. Windows takes seconds to refuse.
const LOCAL_CONNECT_TIMEOUT: Duration = Duration::from_millis(50);

pub(super) type Client = AgentClient<Channel>;

/// The flags of every command that asks an agent.
#[derive(Args)]
pub(super) struct Target {
    /// The agent to ask [default: 127.0.0.1:8444]
    #[arg(long, value_name = "ADDR", env = AGENT_VARIABLE, global = true)]
    #[arg(value_parser = Address::parser(AGENT_PORT))]
    agent: Option<Address>,

    #[command(flatten)]
    tls: ClientTls,

    /// The caller's own run, if that is asked.
    #[arg(skip)]
    run: Option<Run>,
    /// What answers for that run once it has ended.
    #[arg(skip)]
    records: Option<Channel>,
}

/// The flags of those that add up the answers of several agents.
#[derive(Args)]
pub(super) struct Targets {
    /// An agent to ask; repeat it for several [default: 127.0.0.1:8444]
    #[arg(long, value_name = "ADDR", env = AGENT_VARIABLE)]
    #[arg(value_delimiter = ',', value_parser = Address::parser(AGENT_PORT))]
    agent: Vec<Address>,

    /// Print JSON
    #[arg(long)]
    pub(super) json: bool,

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
    fn new(agent: Option<Address>, tls: &ClientTls) -> Self {
        Self { agent, tls: tls.clone(), run: None, records: None }
    }

    /// Turns to the caller's latest live `run`, unless an agent was named.
    pub(super) fn prefer_live_run(&mut self) {
        if self.agent.is_some() {
            return;
        }
        let mut runs = runs::all();
        runs.retain(|run| run.is_live);
        let Some(run) = runs.pop() else { return };
        let other = |Run { note, .. }: &Run| format!(", as {} for {}", note.agent, note.job);
        // The host may have an agent of its own.
        let others: String = runs.iter().map(other).collect();
        warn(&format!("asking {run}; --agent names another agent{others}"));
        (self.agent, self.run) = (Some(run.note.agent.into()), Some(run));
    }

    /// The same, and to the latest run that has ended if the host has no agent either. This is for
    /// questions alone: a kill must not seem to succeed because the agent is down.
    pub(super) async fn prefer_run(&mut self) -> Result<()> {
        self.prefer_live_run();
        let Some(run) = self.agent.is_none().then(runs::all).and_then(|mut all| all.pop()) else {
            return Ok(());
        };
        let connected = timeout(LOCAL_CONNECT_TIMEOUT, TcpStream::connect(USUAL_AGENT)).await;
        if !matches!(connected, Ok(Ok(_))) {
            warn(&format!("no agent answers at {USUAL_AGENT}, so this is {run}"));
            *self = self.of_run(run).await?;
        }
        Ok(())
    }

    /// Returns once the run that is asked has ended, or has been followed by another.
    pub(super) async fn next_run(&self, interval: Duration) -> Self {
        let Some(own) = &self.run else { return std::future::pending().await };
        loop {
            sleep(interval).await;
            let mut runs = runs::all();
            let is_over = !(own.is_live && runs.contains(own));
            let is_next =
                |run: &Run| is_over && run != own && (run.is_live || run.time >= own.time);
            if let Some(run) = runs.pop().filter(is_next)
                && let Ok(next) = self.of_run(run).await
            {
                return next;
            }
        }
    }

    async fn of_run(&self, run: Run) -> Result<Self> {
        let records = if run.is_live { None } else { Some(run.open_records().await?) };
        let agent = Some(run.note.agent.into());
        Ok(Self { agent, tls: self.tls.clone(), run: Some(run), records })
    }

    pub(super) fn run(&self) -> Option<&Run> {
        self.run.as_ref()
    }

    pub(super) fn address(&self) -> Address {
        self.agent.clone().unwrap_or(USUAL_AGENT.into())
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
        match &self.records {
            Some(records) => {
                Ok(call(records.clone()).await.map_err(|no| self.explain(&no))?.into_inner())
            }
            None => self.peer(&self.address(), extra_time).call(call).await,
        }
    }

    /// Makes a call that would count twice if it were repeated.
    pub(super) async fn call_once<T, F>(&self, call: impl Fn(Channel) -> F) -> Result<T>
    where
        F: Future<Output = Answer<T>>,
    {
        self.peer(&self.address(), Duration::ZERO).try_up_to(1, call).await
    }

    /// A client for many calls, or a stream. It connects when it is first used.
    pub(super) fn client(&self) -> Result<Client> {
        Ok(client_on(match &self.records {
            Some(records) => records.clone(),
            None => Dialer::new(&self.tls)?.channel(&self.address())?,
        }))
    }

    pub(super) fn explain(&self, status: &Status) -> Error {
        match self.records {
            Some(_) => anyhow!(net::describe(status)),
            None => self.peer(&self.address(), Duration::ZERO).explain(status),
        }
    }

    fn peer<'a>(&'a self, address: &'a Address, extra_time: Duration) -> Peer<'a> {
        Peer { address, tls: &self.tls, kind: "agent", command: "serve", extra_time }
    }
}

impl Targets {
    /// Each agent that was named, once, or else what [`Target::prefer_run`] chooses.
    pub(super) async fn list(&self) -> Result<Vec<Target>> {
        if self.agent.is_empty() {
            let mut target = Target::new(None, &self.tls);
            return target.prefer_run().await.map(|()| vec![target]);
        }
        let named = BTreeSet::from_iter(&self.agent).into_iter();
        Ok(named.map(|agent| Target::new(Some(agent.clone()), &self.tls)).collect())
    }
}

/// Of several, one that does not answer is named and left out.
pub(super) async fn ask_each<T>(
    targets: &[Target],
    ask: impl AsyncFn(&Target) -> Result<T>,
) -> Result<Vec<T>> {
    if let [only] = targets {
        return Ok(vec![ask(only).await?]);
    }
    let answers = stream::iter(targets).map(|target| ask(target)).buffer_unordered(AGENTS_AT_ONCE);
    let answered = |answer: Result<T>| answer.inspect_err(|error| warn(&format!("{error:#}"))).ok();
    let answers: Vec<_> =
        answers.collect::<Vec<_>>().await.into_iter().filter_map(answered).collect();
    ensure!(!answers.is_empty(), "no agent answered");
    Ok(answers)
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
        print_as(self.json, for_scripts, for_people)
    }
}

pub(super) fn print_as(
    is_json: bool,
    for_scripts: impl FnOnce() -> serde_json::Value,
    for_people: impl FnOnce() -> String,
) -> Result<u8> {
    print(&if is_json { printable_json(&format!("{:#}", for_scripts())) } else { for_people() })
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

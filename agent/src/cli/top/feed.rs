//! Asking the agent, again and again. Each question stands alone and has a bounded answer, so there
//! is nothing to resume after a restart, and a frame that floods its log costs nothing extra.

use std::{convert::Infallible, time::Duration};

use anyhow::Result;
use framewarden_proto::v1::{self, FrameState, read_log_request::Start};
use tokio::{
    sync::{mpsc, watch},
    time::sleep,
};
use tonic::Status;

use crate::{
    cli::{
        connection::{Client, Target},
        show,
    },
    net,
    text::PrintableLog,
};

/// How many bytes of a log to read, which fills the tallest terminal.
const LOG_TAIL: u64 = 16 * 1024;
/// The selection must rest for this long, so that scrolling past a frame asks nothing about it.
const DEBOUNCE: Duration = Duration::from_millis(40);
const KILL_WAIT_MS: u32 = 2000;

/// The selected attempt. A new state is a reason to ask afresh.
#[derive(Clone, PartialEq)]
pub(super) struct Focus {
    pub(super) attempt: String,
    pub(super) state: FrameState,
}

pub(super) enum Update {
    Overview(Box<v1::Host>, Vec<v1::Frame>),
    /// Why the agent gives no overview.
    Outage(String),
    Detail(Box<v1::Frame>),
    Log(Log),
    Answer(String),
}

pub(super) struct Log {
    pub(super) attempt: String,
    /// The log's end, made printable, or why that cannot be had.
    pub(super) tail: Result<String, String>,
}

/// What the user wants done to the attempt with this id.
#[derive(Debug, PartialEq)]
pub(super) enum Request {
    Kill(String),
    Pause(String),
    Resume(String),
}

pub(super) struct Feed {
    pub(super) target: Target,
    pub(super) interval: Duration,
    pub(super) updates: mpsc::Sender<Update>,
}

impl Feed {
    /// If it asks the user's run, it goes on with that run's records, and with the next run.
    pub(super) async fn follow(
        mut self,
        focus: watch::Receiver<Option<Focus>>,
        mut requests: mpsc::UnboundedReceiver<Request>,
    ) -> Result<Infallible> {
        loop {
            let next = tokio::select! {
                failed = self.run(focus.clone(), &mut requests) => return failed,
                next = self.target.next_run(self.interval) => next,
            };
            self.target = next;
            if let Some(run) = self.target.run() {
                self.updates.send(Update::Answer(format!("This is {run}"))).await?;
            }
        }
    }

    async fn run(
        &self,
        focus: watch::Receiver<Option<Focus>>,
        requests: &mut mpsc::UnboundedReceiver<Request>,
    ) -> Result<Infallible> {
        tokio::select! {
            failed = self.poll_overview() => failed,
            failed = self.poll_focused(focus.clone(), detail) => failed,
            failed = self.poll_focused(focus, log) => failed,
            Err(error) = self.send_all(requests) => Err(error),
        }
    }

    async fn poll_overview(&self) -> Result<Infallible> {
        let mut client = self.target.client()?;
        loop {
            let update = match net::within(net::DEADLINE, overview(&mut client)).await {
                Ok(update) => update,
                Err(status) => {
                    // A host that has lost power leaves the old connection open.
                    client = self.target.client()?;
                    Update::Outage(net::describe(&status))
                }
            };
            self.updates.send(update).await?;
            sleep(self.interval).await;
        }
    }

    async fn poll_focused(
        &self,
        mut focus: watch::Receiver<Option<Focus>>,
        ask: impl AsyncFn(&mut Client, String) -> Result<Update, Status>,
    ) -> Result<Infallible> {
        let mut client = self.target.client()?;
        loop {
            let wanted = focus.borrow_and_update().clone();
            let poll = async {
                let Some(Focus { attempt, state }) = wanted else { return Ok(()) };
                sleep(DEBOUNCE).await;
                loop {
                    match net::within(net::DEADLINE, ask(&mut client, attempt.clone())).await {
                        Ok(update) => {
                            // Each try at a hung share would cost the agent a thread.
                            let is_refused =
                                matches!(update, Update::Log(Log { tail: Err(_), .. }));
                            self.updates.send(update).await?;
                            if is_refused || state == FrameState::Finished {
                                return anyhow::Ok(());
                            }
                        }
                        Err(_) => client = self.target.client()?,
                    }
                    sleep(self.interval).await;
                }
            };
            tokio::select! {
                changed = focus.changed() => changed?,
                Err(error) = poll => return Err(error),
            }
        }
    }

    async fn send_all(&self, requests: &mut mpsc::UnboundedReceiver<Request>) -> Result<()> {
        while let Some(request) = requests.recv().await {
            let answer =
                self.send(request).await.unwrap_or_else(|error| format!("That failed: {error:#}"));
            self.updates.send(Update::Answer(answer)).await?;
        }
        Ok(())
    }

    async fn send(&self, request: Request) -> Result<String> {
        let (target, reason) = (&self.target, "framewarden top".into());
        let extra_time = Duration::from_millis(KILL_WAIT_MS.into());
        let frame = match request {
            Request::Pause(id) => {
                target
                    .call(extra_time, v1::PauseFrameRequest { id, reason }, Client::pause_frame)
                    .await?
                    .frame
            }
            Request::Resume(id) => {
                target
                    .call(extra_time, v1::ResumeFrameRequest { id }, Client::resume_frame)
                    .await?
                    .frame
            }
            Request::Kill(id) => {
                let request =
                    v1::KillFrameRequest { id, reason, wait_ms: KILL_WAIT_MS, ..<_>::default() };
                let answer = target.call(extra_time, request, Client::kill_frame).await?;
                if answer.frame.is_some() {
                    return Ok(show::kill_verdict(answer.result(), answer.frame.as_ref()));
                }
                None
            }
        };
        Ok(frame.as_ref().map_or("The agent has no such attempt".into(), show::headline))
    }
}

async fn overview(client: &mut Client) -> Result<Update, Status> {
    let host = client.get_host(v1::GetHostRequest {}).await?.into_inner().host;
    let listed =
        client.list_frames(v1::ListFramesRequest { include_finished: true, filter: None }).await?;
    Ok(Update::Overview(host.unwrap_or_default().into(), listed.into_inner().frames))
}

async fn detail(client: &mut Client, id: String) -> Result<Update, Status> {
    let frame = client.get_frame(v1::GetFrameRequest { id }).await?.into_inner().frame;
    Ok(Update::Detail(frame.unwrap_or_default().into()))
}

async fn log(client: &mut Client, attempt: String) -> Result<Update, Status> {
    let tail = match log_tail(client, attempt.clone()).await {
        Err(status) if net::is_unanswered(&status) => return Err(status),
        answer => answer.map_err(|refusal| net::describe(&refusal)),
    };
    Ok(Update::Log(Log { attempt, tail }))
}

async fn log_tail(client: &mut Client, id: String) -> Result<String, Status> {
    let request = v1::ReadLogRequest { id, follow: false, start: Some(Start::LastBytes(LOG_TAIL)) };
    let mut pieces = client.read_log(request).await?.into_inner();
    let mut bytes = Vec::new();
    while (bytes.len() as u64) < LOG_TAIL
        && let Some(piece) = pieces.message().await?
    {
        bytes.extend(piece.data);
    }
    Ok(PrintableLog::whole(&bytes))
}

//! Following one agent: its endings as they come, and its host whenever it has reported.
//!
//! Both go through one task, so the scheduler hears of them in order.

use std::{sync::Arc, time::Duration};

use framewarden_proto::v1::{self, FrameState, HoldKind, agent_client::AgentClient};
use framewarden_supervisor::Bytes;
use tokio::{sync::Notify, time::timeout};
use tonic::{Status, transport::Channel};

use super::{
    event::{Event, Events},
    scheduler::{HostReport, ListedFrame},
};
use crate::{
    api::convert,
    model::{Key, Resources},
    net::{self, Address, DEADLINE, MAX_REPORT_BYTES, until_answered, within},
    units::Cores,
};

/// The call then goes on by itself: its answer waits for the agent's state disk.
const ACKNOWLEDGE_WAIT: Duration = Duration::from_secs(2);

pub(super) struct Link {
    address: Address,
    agent: AgentClient<Channel>,
    events: Events,
    epoch: u64,
    /// The agent has reported.
    heard: Arc<Notify>,
    cursor: String,
    /// A later scheduler has the agent, and the endings are that one's to acknowledge.
    is_replaced: bool,
    /// The last failure that was logged.
    complaint: String,
}

impl Link {
    /// Returns what to notify at each of the agent's reports.
    pub(super) fn start(
        address: Address,
        channel: Channel,
        events: Events,
        epoch: u64,
    ) -> Arc<Notify> {
        let heard = Arc::<Notify>::default();
        let link = Self {
            address,
            agent: AgentClient::new(channel).max_decoding_message_size(MAX_REPORT_BYTES),
            events,
            epoch,
            heard: heard.clone(),
            cursor: String::new(),
            is_replaced: false,
            complaint: String::new(),
        };
        tokio::spawn(link.run());
        heard
    }

    async fn run(mut self) {
        loop {
            self.heard.notified().await;
            let mut has_answered = false;
            let failure = self.follow(&mut has_answered).await.err().filter(|_| !has_answered);
            let complaint = failure.as_ref().map(net::describe).unwrap_or_default();
            if !complaint.is_empty() && complaint != self.complaint {
                let address = &self.address;
                tracing::warn!(
                    "still trying to call {address} ({complaint}); check its firewall and `hostname`"
                );
            }
            self.complaint = complaint;
        }
    }

    async fn follow(&mut self, has_answered: &mut bool) -> Result<(), Status> {
        let request = v1::WatchFramesRequest {
            id: String::new(),
            cursor: self.cursor.clone(),
            states_only: true,
        };
        let mut changes = within(DEADLINE, self.agent.watch_frames(request)).await?.into_inner();
        *has_answered = true;
        self.survey(true).await?;
        loop {
            tokio::select! {
                change = changes.message() => {
                    let Some(change) = change? else { return Ok(()) };
                    self.take_change(change.frame.unwrap_or_default()).await?;
                    self.cursor = change.cursor;
                }
                () = self.heard.notified() => self.survey(false).await?,
            }
        }
    }

    async fn take_change(&mut self, frame: v1::Frame) -> Result<(), Status> {
        let Some(outcome) = &frame.outcome else { return Ok(()) };
        // The host goes first, so that what housekeeping now holds is never taken for free.
        if frame.state() == FrameState::Housekeeping {
            self.survey(false).await?;
        }
        // Before the scheduler hears of it, since the stub may then exit.
        if outcome.awaits_acknowledgement && !self.is_replaced {
            let request = v1::AcknowledgeRequest { attempt_id: frame.attempt_id.clone() };
            let agent = self.agent.clone();
            let acknowledge = async move {
                until_answered(|| async { agent.clone().acknowledge(request.clone()).await }).await
            };
            let _ = timeout(ACKNOWLEDGE_WAIT, tokio::spawn(acknowledge)).await;
        }
        let _ = self.events.send(Event::Ended(key(&frame), frame.into()));
        Ok(())
    }

    async fn survey(&mut self, is_reconnected: bool) -> Result<(), Status> {
        let host = within(DEADLINE, self.agent.get_host(v1::GetHostRequest {})).await?;
        let host = host.into_inner().host.unwrap_or_default();
        let listed =
            within(DEADLINE, self.agent.list_frames(v1::ListFramesRequest::default())).await?;
        let live = listed.get_ref().frames.iter().filter(|frame| frame.outcome.is_none());
        self.is_replaced = host.scheduler_epoch > self.epoch;
        let report = HostReport {
            total: Resources {
                cores: Cores::from_f64(host.total_cores).unwrap_or_default(),
                gpus: host.total_gpus,
                memory: Bytes::from_kib(host.total_memory_kib),
            },
            in_housekeeping: resources(host.in_housekeeping),
            is_held_briefly: host.holds.iter().all(|hold| hold.kind() == HoldKind::MemoryPressure),
            hold: host.holds.into_iter().next().map(|hold| hold.reason),
            is_reconnected,
            fence: host.fence,
            frames: live
                .map(|frame| ListedFrame { key: key(frame), holds: resources(frame.held) })
                .collect(),
        };
        let _ = self.events.send(Event::Report(self.address.clone(), report.into()));
        Ok(())
    }
}

fn key(frame: &v1::Frame) -> Key {
    Key {
        resource_id: frame.resource_id.clone(),
        frame_id: frame.frame_id.clone(),
        start_time: frame.dispatch_time_ms,
    }
}

fn resources(resources: Option<v1::Resources>) -> Resources {
    convert::read_resources(resources.unwrap_or_default()).unwrap_or_default()
}

//! Following one agent: its endings as they come, and its host whenever it has reported.
//!
//! Both go through one task, so the scheduler hears of them in order.

use std::{sync::Arc, time::Duration};

use framewarden_proto::v1::{self, FrameState, HoldKind, agent_client::AgentClient};
use framewarden_supervisor::Bytes;
use tokio::{sync::Notify, time::sleep};
use tonic::Status;

use super::{
    event::{Event, Events},
    scheduler::{HostReport, ListedFrame},
};
use crate::{
    api::convert,
    model::{
        Key, Resources,
        memory::forecast::{self, Footprint},
    },
    net::{self, Address, Channel, DEADLINE, MAX_REPORT_BYTES, within},
    units::Cores,
};

/// After a connection has broken, the next shows whether the agent is gone.
const RECONNECT_DELAY: Duration = Duration::from_millis(200);

pub(super) struct Link {
    address: Address,
    agent: AgentClient<Channel>,
    events: Events,
    epoch: u64,
    /// The agent has reported, or the scheduler wants to hear of it.
    heard: Arc<Notify>,
    cursor: String,
    /// A later scheduler has the agent, and the endings are that one's to acknowledge.
    is_replaced: bool,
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
        };
        tokio::spawn(link.run());
        heard
    }

    async fn run(mut self) {
        loop {
            let mut has_answered = false;
            let ended = self.follow(&mut has_answered).await;
            if let Some(failure) = ended.err().filter(|_| !has_answered) {
                let _ = self
                    .events
                    .send(Event::Unreachable(self.address.clone(), net::describe(&failure)));
                self.heard.notified().await;
            } else {
                sleep(RECONNECT_DELAY).await;
            }
        }
    }

    async fn follow(&mut self, has_answered: &mut bool) -> Result<(), Status> {
        let request = v1::WatchFramesRequest {
            id: String::new(),
            cursor: self.cursor.clone(),
            states_only: true,
        };
        let mut changes = within(DEADLINE, self.agent.watch_frames(request)).await?.into_inner();
        self.survey(true).await?;
        *has_answered = true;
        loop {
            tokio::select! {
                change = changes.message() => {
                    let Some(change) = change? else { return Ok(()) };
                    let frame = change.frame.unwrap_or_default();
                    // The host goes first, so that what housekeeping now holds is never taken for free.
                    if frame.state() == FrameState::Housekeeping {
                        self.survey(false).await?;
                    }
                    self.tell_if_ended(frame);
                    self.cursor = change.cursor;
                }
                () = self.heard.notified() => self.survey(false).await?,
            }
        }
    }

    fn tell_if_ended(&self, mut frame: v1::Frame) {
        if let Some(outcome) = &mut frame.outcome {
            outcome.awaits_acknowledgement &= !self.is_replaced;
            let _ = self.events.send(Event::Ended(self.address.clone(), key(&frame), frame.into()));
        }
    }

    async fn survey(&mut self, is_reconnected: bool) -> Result<(), Status> {
        let host = within(DEADLINE, self.agent.get_host(v1::GetHostRequest {})).await?;
        let host = host.into_inner().host.unwrap_or_default();
        // An ending that was acknowledged comes with no watch, and its record may have been damaged.
        let request = v1::ListFramesRequest { include_finished: is_reconnected, filter: None };
        let listed = within(DEADLINE, self.agent.list_frames(request)).await?.into_inner().frames;
        let (ended, live): (Vec<_>, _) =
            listed.into_iter().partition(|frame| frame.outcome.is_some());
        let total_memory = Bytes::from_kib(host.total_memory_kib);
        let reading =
            host.pressure.as_ref().map(convert::read_reading).filter(|it| it.total > Bytes::ZERO);
        self.is_replaced = host.scheduler_epoch > self.epoch;
        let report = HostReport {
            total: Resources {
                cores: Cores::from_f64(host.total_cores).unwrap_or_default(),
                gpus: host.total_gpus,
                memory: total_memory,
            },
            room: reading.as_ref().map_or(total_memory, forecast::room).min(total_memory),
            in_housekeeping: resources(host.in_housekeeping),
            is_held_briefly: host.holds.iter().all(|hold| hold.kind() == HoldKind::MemoryPressure),
            hold: host.holds.into_iter().next().map(|hold| hold.reason),
            is_reconnected,
            fence: host.fence,
            frames: live.iter().map(listed_frame).collect(),
        };
        let _ = self.events.send(Event::Report(self.address.clone(), report.into()));
        ended.into_iter().filter(|_| is_reconnected).for_each(|frame| self.tell_if_ended(frame));
        Ok(())
    }
}

fn listed_frame(frame: &v1::Frame) -> ListedFrame {
    let footprint = frame.usage.as_ref().map(|usage| Footprint {
        now: Bytes::from_kib(usage.rss_kib.saturating_add(usage.swap_kib)),
        peak: Bytes::from_kib(usage.max_rss_kib),
        growth: Bytes::from_kib(usage.growth_kib),
        age: Duration::try_from_secs_f64(usage.measured_seconds).unwrap_or_default(),
        ..Footprint::default()
    });
    ListedFrame {
        key: key(frame),
        holds: resources(frame.held),
        footprint: footprint.unwrap_or_default(),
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

//! Sending reports to whichever Cuebot answers.

use std::sync::{
    Mutex, MutexGuard, PoisonError,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use async_trait::async_trait;
use framewarden_proto::report::{rqd_report_interface_client::RqdReportInterfaceClient, *};
use framewarden_supervisor::{AttemptId, Outcome};
use tokio::time::Instant;
use tonic::Status;

use super::{
    procs::{self, Question, Recognition},
    report,
};
use crate::{
    model::{Attempt, ExitReport, HostSnapshot},
    net::{self, Address, Channel, Dialer},
    runtime::{Delivered, Lookup, Scheduler, Undelivered},
};

type Client = RqdReportInterfaceClient<Channel>;

pub(crate) struct Uplink {
    peers: Vec<Peer>,
    dialer: Dialer,
    /// The index of the last peer that answered.
    preferred: AtomicUsize,
}

struct Peer {
    address: Address,
    connection: Mutex<Option<(Channel, Question)>>,
    recognition: Recognition,
}

/// What one try at a report goes by.
struct Route<'a> {
    channel: Channel,
    peer: &'a Peer,
    /// When this connection's question was asked.
    asked: Instant,
}

#[async_trait]
impl Scheduler for Uplink {
    async fn send_boot(&self, host: HostSnapshot) -> Result<Delivered, Undelivered> {
        let request = RqdReportRqdStartupRequest { boot_report: Some(report::boot_report(&host)) };
        self.send(&host.name, |route| {
            let request = request.clone();
            async { Client::new(route.channel).report_rqd_startup(request).await }
        })
        .await
    }

    async fn send_status(
        &self,
        host: HostSnapshot,
        frames: Vec<Attempt>,
    ) -> Result<Delivered, Undelivered> {
        let host_report = Some(report::host_report(&host, frames.iter()));
        self.send(&host.name, |route| {
            let request = RqdReportStatusRequest { host_report: host_report.clone() };
            async { Client::new(route.channel).report_status(request).await }
        })
        .await
    }

    async fn send_completion(
        &self,
        host: HostSnapshot,
        frame: &Attempt,
        outcome: &Outcome,
    ) -> Result<Delivered, Undelivered> {
        let report = report::completion_report(&host, frame, outcome);
        let is_signal_for_cuebot = report::is_signal_for_cuebot(&frame.launch, outcome);
        self.send(&host.name, |Route { channel, peer, asked }| {
            let mut report = report.clone();
            async move {
                if is_signal_for_cuebot && peer.recognition.is_cuebot(asked).await {
                    let ExitReport { status, signal } = ExitReport::MEMORY_SIGNAL;
                    (report.exit_status, report.exit_signal) = (status, signal);
                }
                let request =
                    RqdReportRunningFrameCompletionRequest { frame_complete_report: Some(report) };
                let sent = Client::new(channel).report_running_frame_completion(request).await;
                if is_signal_for_cuebot && sent.is_ok() {
                    peer.recognition.stop_waiting();
                }
                sent
            }
        })
        .await
    }

    async fn find_unbooked(
        &self,
        frames: &[Attempt],
        lookup: Lookup<'_>,
    ) -> Result<Vec<AttemptId>, Undelivered> {
        let criteria = match lookup {
            Lookup::OnHost(name) => procs::on_host(name),
            Lookup::Anywhere => procs::of_jobs(frames),
        };
        let Some(peer) = self.peers.get(self.preferred.load(Relaxed)) else {
            return Ok(Vec::new());
        };
        let channel = peer.connection().as_ref().map(|(channel, _)| channel.clone());
        let channel = channel.ok_or_else(|| Undelivered(format!("{} is down", peer.address)))?;
        let answer = net::within(net::DEADLINE, procs::search(channel, criteria)).await;
        let booked = answer.map_err(|status| Undelivered(peer.describe(&status)))?;
        peer.recognition.set(booked.is_some());
        let Some(booked) = booked else { return Ok(Vec::new()) };
        let is_booked =
            |frame: &Attempt| booked.iter().any(|proc| procs::is_booking_of(proc, &frame.launch));
        Ok(frames.iter().filter(|frame| !is_booked(frame)).map(|frame| frame.id).collect())
    }
}

impl Uplink {
    pub(crate) fn new(addresses: Vec<Address>, dialer: Dialer) -> Self {
        let peers = addresses.into_iter().map(|address| Peer {
            address,
            connection: Mutex::default(),
            recognition: Recognition::default(),
        });
        Self { peers: peers.collect(), dialer, preferred: AtomicUsize::new(0) }
    }

    /// Tries each peer once. Only success moves the preference, so one report that is always
    /// refused does not drag the others to a peer that is down.
    async fn send<'a, T, F: Future<Output = Result<T, Status>>>(
        &'a self,
        host_name: &str,
        call: impl Fn(Route<'a>) -> F,
    ) -> Result<Delivered, Undelivered> {
        let mut errors = Vec::new();
        let first = self.preferred.load(Relaxed);
        for index in (first..self.peers.len()).chain(0..first) {
            let peer = &self.peers[index];
            let attempt = async { call(peer.connect(&self.dialer, host_name)?).await };
            match net::within(net::DEADLINE, attempt).await {
                Ok(_) => {
                    self.preferred.store(index, Relaxed);
                    return Ok(Delivered { scheduler: peer.address.to_string() });
                }
                Err(status) => {
                    // The connection may be half dead, or the name may lead elsewhere by now.
                    *peer.connection() = None;
                    errors.push(peer.describe(&status));
                }
            }
        }
        Err(Undelivered(errors.join("; ")))
    }
}

impl Peer {
    fn connect(&self, dialer: &Dialer, host_name: &str) -> Result<Route<'_>, Status> {
        let mut connection = self.connection();
        let (channel, question) = match &mut *connection {
            Some(open) => open,
            closed => {
                let (channel, criteria) =
                    (dialer.channel(&self.address)?, procs::on_host(host_name));
                let own = channel.clone();
                let search = move || procs::search(own.clone(), criteria.clone());
                closed.insert((channel, self.recognition.ask(search)))
            }
        };
        Ok(Route { channel: channel.clone(), peer: self, asked: question.asked })
    }

    fn connection(&self) -> MutexGuard<'_, Option<(Channel, Question)>> {
        self.connection.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn describe(&self, failure: &Status) -> String {
        format!("{}: {}", self.address, net::describe(failure))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The peers that a report tried, and whether one took it. The first peer hangs.
    async fn tried(uplink: &Uplink, refusing: &[usize]) -> (Vec<usize>, bool) {
        let tried = Mutex::new(Vec::new());
        let sent = uplink.send("host", |route| {
            let index =
                uplink.peers.iter().position(|peer| std::ptr::eq(peer, route.peer)).unwrap();
            tried.lock().unwrap().push(index);
            async move {
                match index {
                    0 => std::future::pending().await,
                    _ if refusing.contains(&index) => Err(Status::unavailable("not this one")),
                    _ => Ok(()),
                }
            }
        });
        let is_delivered = sent.await.is_ok();
        (tried.into_inner().unwrap(), is_delivered)
    }

    #[tokio::test(start_paused = true)]
    async fn a_peer_that_hangs_is_passed_over_and_only_success_moves_the_preference() {
        let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let uplink = Uplink::new(vec![silent.local_addr().unwrap().into(); 3], Dialer::default());
        let began = Instant::now();
        assert_eq!(tried(&uplink, &[]).await, (vec![0, 1], true));
        assert_eq!(began.elapsed().as_secs(), net::DEADLINE.as_secs());
        assert_eq!(tried(&uplink, &[1, 2]).await, (vec![1, 2, 0], false));
        assert_eq!(tried(&uplink, &[]).await, (vec![1], true));
        assert_eq!(tried(&uplink, &[1]).await, (vec![1, 2], true));
        assert_eq!(tried(&uplink, &[]).await, (vec![2], true));
    }
}

//! Sending reports to whichever scheduler answers.

use std::{
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use framewarden_proto::report::{rqd_report_interface_client::RqdReportInterfaceClient, *};
use tokio::{sync::Notify, time::timeout};
use tonic::{Status, transport::Channel};

use crate::net::{self, Address, Dialer};

/// Before jitter, which adds up to as much again.
const PAUSES: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(5));

type Client = RqdReportInterfaceClient<Channel>;

pub(crate) struct Uplink {
    schedulers: Vec<(Address, Mutex<Option<Client>>)>,
    dialer: Dialer,
    /// The last one that answered.
    preferred: AtomicUsize,
    is_down: AtomicBool,
    is_back: Notify,
}

/// The growing waits between one sender's tries.
pub(crate) struct Pauses<'a> {
    uplink: &'a Uplink,
    lengths: ExponentialBackoff,
}

impl Pauses<'_> {
    /// Ends early when a host report gets through after an outage.
    pub(crate) async fn wait(&mut self) {
        let length = self.lengths.next().unwrap_or(PAUSES.1);
        let _ = timeout(length, self.uplink.is_back.notified()).await;
    }
}

/// Each `send_*` gives the scheduler that took the report, or what each one said.
impl Uplink {
    pub(crate) fn new(addresses: Vec<Address>, dialer: Dialer) -> Self {
        Self {
            schedulers: addresses.into_iter().map(|address| (address, Mutex::default())).collect(),
            dialer,
            preferred: AtomicUsize::new(0),
            is_down: AtomicBool::new(false),
            is_back: Notify::new(),
        }
    }

    pub(crate) fn pauses(&self) -> Pauses<'_> {
        let builder = ExponentialBuilder::new().with_min_delay(PAUSES.0).with_max_delay(PAUSES.1);
        Pauses { uplink: self, lengths: builder.with_jitter().without_max_times().build() }
    }

    pub(crate) async fn send_boot(&self, report: BootReport) -> Result<String, String> {
        let request = RqdReportRqdStartupRequest { boot_report: Some(report) };
        let call =
            |mut client: Client, request| async move { client.report_rqd_startup(request).await };
        self.note_health(self.send(request, call).await)
    }

    pub(crate) async fn send_status(&self, report: HostReport) -> Result<String, String> {
        let request = RqdReportStatusRequest { host_report: Some(report) };
        let call = |mut client: Client, request| async move { client.report_status(request).await };
        self.note_health(self.send(request, call).await)
    }

    pub(crate) async fn send_completion(
        &self,
        report: FrameCompleteReport,
    ) -> Result<String, String> {
        let request =
            RqdReportRunningFrameCompletionRequest { frame_complete_report: Some(report) };
        let call = |mut client: Client, request| async move {
            client.report_running_frame_completion(request).await
        };
        self.send(request, call).await
    }

    /// Tries each scheduler once. Only success moves the preference, so one report that is always
    /// refused does not drag the others to a scheduler that is down.
    async fn send<R: Clone, T, F: Future<Output = Result<T, Status>>>(
        &self,
        request: R,
        call: impl Fn(Client, R) -> F,
    ) -> Result<String, String> {
        let mut complaints = Vec::new();
        let in_turn = self.schedulers.iter().enumerate().cycle().skip(self.preferred.load(Relaxed));
        for (index, (address, slot)) in in_turn.take(self.schedulers.len()) {
            let slot = || slot.lock().unwrap_or_else(PoisonError::into_inner);
            let attempt = async {
                let known = slot().clone();
                let client = match known {
                    Some(client) => client,
                    None => slot().insert(Client::new(self.dialer.channel(address)?)).clone(),
                };
                call(client, request.clone()).await
            };
            match net::within(net::DEADLINE, attempt).await {
                Ok(_) => {
                    self.preferred.store(index, Relaxed);
                    return Ok(address.to_string());
                }
                Err(status) => {
                    // The connection may be half dead, or the name may lead elsewhere by now.
                    *slot() = None;
                    complaints.push(format!("{address}: {}", net::describe(&status)));
                }
            }
        }
        Err(complaints.join("; "))
    }

    fn note_health(&self, sent: Result<String, String>) -> Result<String, String> {
        if self.is_down.swap(sent.is_err(), Relaxed) && sent.is_ok() {
            self.is_back.notify_waiters();
        }
        sent
    }
}

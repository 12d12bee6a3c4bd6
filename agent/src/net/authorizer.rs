//! Finding out who is behind a connection, and refusing the calls that they may not make.

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use framewarden_supervisor::{Lane, host::LocalUser};
use tokio::{
    sync::{Mutex, Semaphore, watch},
    time::timeout,
};
use tonic::Status;

use super::{Address, Allowed, Caller, Peer, Rights, is_local};
use crate::text::{excerpt, printable};

/// Any other call, a new one included, takes full rights.
const OPEN_TO_READERS: [&str; 15] = [
    "/framewarden.v1.Agent/GetHost",
    "/framewarden.v1.Agent/ListFrames",
    "/framewarden.v1.Agent/GetFrame",
    "/framewarden.v1.Agent/WatchFrames",
    "/framewarden.v1.Agent/GetUsage",
    "/framewarden.v1.Agent/ListHousekeeping",
    // These three check for themselves that the frame is the caller's.
    "/framewarden.v1.Agent/KillFrame",
    "/framewarden.v1.Agent/ReadLog",
    "/framewarden.v1.Agent/Release",
    "/rqd.RqdInterface/GetRunningFrameStatus",
    "/rqd.RqdInterface/ReportStatus",
    "/rqd.RunningFrame/Status",
    "/grpc.health.v1.Health/",
    "/grpc.reflection.v1.ServerReflection/",
    "/grpc.reflection.v1alpha.ServerReflection/",
];

/// How long a connection waits for its caller's names, which leaves the first call time to be answered.
const NAME_TIMEOUT: Duration = Duration::from_secs(5);
/// A privileged caller's rights depend on no name.
const PRIVILEGED_NAME_TIMEOUT: Duration = Duration::from_secs(1);
/// Connections whose callers are being identified, from this host and from others.
static UNIDENTIFIED: [Semaphore; 2] = [const { Semaphore::const_new(1024) }; 2];
static SOCKET_TABLE: Lane = Lane::new(2);
/// For privileged callers and for others, who could fill a common one.
static USER_DIRECTORY: [Lane; 2] = [const { Lane::new(4) }; 2];

/// How often an unknown caller can make us look the schedulers up again.
const RESOLVE_INTERVAL: Duration = Duration::from_secs(2);
/// How often one caller's refusals are logged, how long they are remembered, and for how many.
const LOG_INTERVAL: Duration = Duration::from_secs(60);
const REMEMBER_FOR: Duration = Duration::from_secs(24 * 3600);
const MAX_REMEMBERED: usize = 64;

pub(crate) struct Authorizer {
    allowed: watch::Sender<Allowed>,
    schedulers: Vec<Address>,
    /// Each scheduler's last known addresses.
    addresses: watch::Sender<HashMap<usize, Vec<IpAddr>>>,
    looked_up: Mutex<Option<Instant>>,
    refusals: watch::Sender<Vec<Refused>>,
}

struct Refused {
    caller: String,
    at: Instant,
    refusal: String,
}

impl Authorizer {
    pub(crate) fn new(allowed: Allowed, schedulers: Vec<Address>) -> Self {
        Self {
            allowed: watch::Sender::new(allowed),
            schedulers,
            addresses: watch::Sender::default(),
            looked_up: Mutex::default(),
            refusals: watch::Sender::default(),
        }
    }

    /// `None` if too many connections are waiting for this already.
    pub(super) async fn identify(
        self: &Arc<Self>,
        from: SocketAddr,
        to: SocketAddr,
    ) -> Option<Peer> {
        let ip = from.ip().to_canonical();
        let [local, remote] = &UNIDENTIFIED;
        if is_local(ip) {
            let _permit = local.try_acquire().ok()?;
            return Some(local_user(from, to).await.map_or(Peer::Anonymous, Peer::Local));
        }
        let peer = || {
            let is_scheduler = self.addresses.borrow().values().flatten().any(|known| *known == ip);
            Peer::Remote { ip, is_scheduler }
        };
        let lookup = tokio::spawn(self.clone().look_up_schedulers());
        // A caller with full rights does not wait for the name server, whose outage locks none out.
        if !self.caller(peer()).has_full_rights() {
            let _permit = remote.try_acquire().ok()?;
            let _ = timeout(NAME_TIMEOUT, lookup).await;
        }
        Some(peer())
    }

    pub(crate) fn allow(&self, allowed: Allowed) {
        self.allowed.send_replace(allowed);
    }

    pub(super) fn caller(&self, peer: Peer) -> Caller {
        Caller { rights: self.allowed.borrow().rights(&peer), peer }
    }

    pub(super) fn authorize(&self, caller: &Caller, path: &str) -> Result<(), Status> {
        let is_listed =
            |call: &&str| path == *call || call.ends_with('/') && path.starts_with(call);
        let needed = if OPEN_TO_READERS.iter().any(is_listed) { Rights::Read } else { Rights::All };
        if caller.rights >= needed {
            return Ok(());
        }
        let call = printable(&excerpt(path.rsplit('/').next().unwrap_or(path), 64));
        let mut refusal = format!("{caller} may not call {call}");
        if let Some(line) = self.allowed.borrow().line_admitting(&caller.peer) {
            refusal += &format!("; this config line would allow it: {line}");
        }

        self.record_refusal(caller, refusal.clone());
        Err(Status::permission_denied(refusal))
    }

    pub(super) fn record_refusal(&self, caller: &Caller, refusal: String) {
        let caller = caller.to_string();
        self.refusals.send_modify(|known| {
            let is_recent = |refused: &Refused| refused.at.elapsed() < LOG_INTERVAL;
            if known.iter().any(|refused| refused.caller == caller && is_recent(refused))
                || known.get(MAX_REMEMBERED - 1).is_some_and(is_recent)
            {
                return;
            }
            tracing::warn!("refused: {refusal}");
            known.retain(|refused| refused.caller != caller);
            known.insert(0, Refused { caller, at: Instant::now(), refusal });
            known.truncate(MAX_REMEMBERED);
        });
    }

    /// The recent refusals, latest first.
    pub(crate) fn refusals(&self) -> Vec<String> {
        let known = self.refusals.borrow();
        known
            .iter()
            .filter(|refused| refused.at.elapsed() < REMEMBER_FOR)
            .map(|refused| refused.refusal.clone())
            .collect()
    }

    async fn look_up_schedulers(self: Arc<Self>) {
        let mut looked_up = self.looked_up.lock().await;
        if looked_up.is_some_and(|at| at.elapsed() < RESOLVE_INTERVAL) {
            return;
        }
        for (index, scheduler) in self.schedulers.iter().enumerate() {
            if let Ok(found) = scheduler.resolve().await {
                let found = found.iter().map(|address| address.ip().to_canonical()).collect();
                self.addresses.send_modify(|known| {
                    known.insert(index, found);
                });
            }
        }
        *looked_up = Some(Instant::now());
    }
}

/// While the directory server is silent, a user has an id and no name.
async fn local_user(from: SocketAddr, to: SocketAddr) -> Option<LocalUser> {
    let (user, add_names) = SOCKET_TABLE.run(move || LocalUser::behind(from, to)).await?;
    let [privileged, other] = &USER_DIRECTORY;
    let named = match user.is_privileged {
        true => privileged.within(PRIVILEGED_NAME_TIMEOUT, add_names),
        false => other.within(NAME_TIMEOUT, add_names),
    };
    Some(named.await.unwrap_or(user))
}

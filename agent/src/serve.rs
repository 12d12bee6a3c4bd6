//! Putting an agent together from its settings.

use std::{env, io::ErrorKind, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Result, anyhow, ensure};
use framewarden_proto::{
    rqd::{rqd_interface_server::RqdInterfaceServer, running_frame_server::RunningFrameServer},
    v1::agent_server::AgentServer,
};
use framewarden_supervisor::{Error, Lane, Options, host::LocalUser, pressure};
use tokio::sync::watch;
use tonic::{server::NamedService, service::Routes};
use tonic_health::{ServingStatus, server::HealthReporter};

use crate::{
    api::{Api, with_reflection},
    config::{self, AGENT_PORT, Isolation, Settings},
    hostname,
    machine::Machine,
    metrics::{self, Metrics, Page},
    model::Table,
    net::{self, Authorizer, Dialer, Listener, MAX_REQUEST_BYTES, Peer},
    opencue::{Rqd, Uplink},
    platform,
    runtime::{Agent, Inputs, refresh_images, spawn_essential},
};

/// For the checks at the start that ask a directory server, or try a folder. Frames of an earlier
/// run have no guard meanwhile, so the start goes on without one that hangs.
static CHECKS: Lane = Lane::new(2);
const CHECK_TIMEOUT: Duration = Duration::from_secs(3);

/// An agent that has adopted its frames and is about to answer calls.
pub(crate) struct Server {
    pub(crate) agent: Arc<Agent>,
    pub(crate) address: SocketAddr,
    authorizer: Arc<Authorizer>,
    listener: Listener,
    routes: Routes,
}

/// Applies new settings to a running server.
#[derive(Clone)]
pub(crate) struct Reloader {
    agent: Arc<Agent>,
    authorizer: Arc<Authorizer>,
}

impl Server {
    pub(crate) async fn start(settings: Settings) -> Result<Self> {
        let checked = settings.clone();
        match CHECKS.within(CHECK_TIMEOUT, move || config::check(&checked)).await {
            Ok(verdict) => verdict?,
            Err(cause) => tracing::warn!(
                "cannot check the files and accounts that the settings name: {cause}"
            ),
        }
        let uplink = Uplink::new(settings.schedulers().into(), Dialer::new(&settings.tls.client)?);
        let anchor = match &settings.frames_unit {
            Some(unit) => Some(platform::anchor_of(unit).await?),
            None => None,
        };
        if let Some((unit, anchor)) = settings.frames_unit.as_ref().zip(anchor) {
            platform::weigh_frames_unit(unit, anchor, settings.workstation.desktop).await;
        }
        let temp_dir = temp_dir(&settings).await?;
        let options = Options {
            containment: settings.containment.into(),
            anchor,
            temp_dir,
            engine: settings.containers.engine(),
            is_path_new: settings.is_state_dir_new,
        };
        let opened = platform::open_supervisor(&settings.state_dir(), options).await;
        let (supervisor, recovery) = opened.map_err(advise)?;
        let host_state = supervisor.read_host_note().map_err(advise)?.unwrap_or_default();
        let machine = Machine::survey(&settings, anchor, supervisor.gauge()?).await?;

        let listen = match &settings.listen {
            Some(address) => address.clone(),
            None => net::default_listen(settings.schedulers(), AGENT_PORT).await.into(),
        };
        // Callers queue here until adoption is over, so none is told that a live frame is unknown.
        let listener = Listener::bind(&listen, &settings.tls).await?;
        let listening = listener.local_addr()?;
        let name =
            hostname::reported_name(&settings.identity, listening, settings.schedulers()).await?;

        if !pressure::protect_this_process() {
            tracing::debug!("no privilege to lower the agent's oom_score_adj");
        }
        let authorizer =
            Arc::new(Authorizer::new(settings.allowed.clone(), settings.schedulers().into()));
        let counters = Arc::new(Metrics::default());
        let scheduler = (!settings.schedulers().is_empty()).then(|| Arc::new(uplink) as _);
        let agent = Agent::start(Inputs {
            settings,
            name,
            listening,
            machine,
            supervisor,
            recovery,
            host_state,
            scheduler,
            observer: counters.clone(),
        })
        .await;
        refresh_images(&agent.settings.get().containers);
        if let Some(address) = &agent.settings.get().metrics {
            let page = Page { agent: agent.clone(), authorizer: authorizer.clone(), counters };
            metrics::serve(address, page).await?;
        }
        let api = Api { agent: agent.clone(), authorizer: authorizer.clone(), recorded_host: None };
        Ok(Self {
            routes: routes(api, Rqd(agent.clone())).await?,
            agent,
            address: listening,
            authorizer,
            listener,
        })
    }

    pub(crate) fn reloader(&self) -> Reloader {
        Reloader { agent: self.agent.clone(), authorizer: self.authorizer.clone() }
    }

    /// For a stub in the same process.
    pub(crate) fn dialer(&self) -> Dialer {
        let channel = net::in_process(self.routes.clone(), Peer::Local(LocalUser::own()));
        Dialer::with_own(self.address.into(), channel)
    }

    /// Answers calls until `stop`. Frames keep running after that, unless they die with the agent.
    pub(crate) async fn run<T>(self, stop: impl Future<Output = T>) -> T {
        self.listener.serve(self.routes, self.authorizer, stop).await
    }
}

impl Reloader {
    /// Returns the keys of the settings that differ and cannot change without a restart.
    pub(crate) fn reload(&self, new: Settings) -> Vec<&'static str> {
        let kept = self.agent.reload(new);
        self.authorizer.allow(self.agent.settings.get().allowed.clone());
        refresh_images(&self.agent.settings.get().containers);
        kept
    }
}

async fn routes(api: Api, rqd: Rqd) -> Result<Routes> {
    let (health, health_service) = tonic_health::server::health_reporter();
    health.set_serving::<AgentServer<Api>>().await;
    health.set_serving::<RunningFrameServer<Rqd>>().await;
    let mut table = api.agent.table.subscribe();
    let has_fault = table.borrow_and_update().has_fault();
    set_launch_health(&health, has_fault).await;
    spawn_essential("gRPC health service", follow_faults(table, health, has_fault));
    let routes = Routes::new(AgentServer::new(api).max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(
            RqdInterfaceServer::new(rqd.clone()).max_decoding_message_size(MAX_REQUEST_BYTES),
        )
        .add_service(RunningFrameServer::new(rqd).max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(health_service);
    let services =
        ["framewarden.v1.Agent", "rqd.RqdInterface", "rqd.RunningFrame", "grpc.health.v1.Health"];
    Ok(with_reflection(routes, &services)?)
}

async fn follow_faults(
    mut table: watch::Receiver<Table>,
    health: HealthReporter,
    mut has_fault: bool,
) {
    while table.wait_for(|table| table.has_fault() != has_fault).await.is_ok() {
        has_fault = !has_fault;
        set_launch_health(&health, has_fault).await;
    }
}

/// The server as a whole, whose name is empty, is as healthy as the service that takes launches.
async fn set_launch_health(health: &HealthReporter, has_fault: bool) {
    let status = if has_fault { ServingStatus::NotServing } else { ServingStatus::Serving };
    for service in ["", RqdInterfaceServer::<Rqd>::NAME] {
        health.set_service_status(service, status).await;
    }
}

/// Where frames get temporary directories of their own.
async fn temp_dir(settings: &Settings) -> Result<Option<PathBuf>> {
    let Isolation { private_tmp: true, temp_dir: chosen, .. } = &settings.isolation else {
        return Ok(None);
    };
    let dir = chosen.clone().unwrap_or_else(env::temp_dir);
    // A full disk passes, and may be full of what the start is about to remove.
    let is_full = |kind| matches!(kind, ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
    let tried = dir.clone();
    let made = CHECKS.within(CHECK_TIMEOUT, move || tempfile::tempdir_in(tried).map(drop)).await;
    if made.is_err() {
        tracing::warn!("{} does not answer; no new frame can start until it does", dir.display());
    }
    let Some(cause) = made.ok().and_then(Result::err).filter(|cause| !is_full(cause.kind())) else {
        return Ok(Some(dir));
    };
    let complaint =
        format!("cannot make frames' temporary directories in {}: {cause}", dir.display());
    ensure!(chosen.is_none(), "{complaint}; choose another temp-dir");
    // As in a container whose files are read-only, where frames can do without.
    tracing::warn!(
        "{complaint}; they get none until `temp-dir` names a folder that can be written"
    );
    Ok(None)
}

fn advise(error: Error) -> anyhow::Error {
    match error {
        Error::NoCgroup(_) => anyhow!("{error}. `--containment auto` would run without one"),
        Error::Locked(path) => anyhow!(
            "another agent is using the state directory {}; choose another directory with --state-dir",
            path.display()
        ),
        Error::Io { action: "open" | "read" | "list" | "inspect", .. } => anyhow!(
            "{error}; no frame was touched. If that lasts, mend the disk or move that file away, \
             or choose another directory with --state-dir"
        ),
        _ => anyhow!("{error}; choose another directory with --state-dir"),
    }
}

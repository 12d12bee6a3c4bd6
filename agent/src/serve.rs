//! Putting an agent together from its settings.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use framewarden_proto::{
    DESCRIPTORS,
    rqd::{rqd_interface_server::RqdInterfaceServer, running_frame_server::RunningFrameServer},
    v1::agent_server::AgentServer,
};
use framewarden_supervisor::{Error, pressure};
use tonic::service::Routes;

use crate::{
    agent::Agent,
    api::Api,
    config::{self, AGENT_PORT, Settings},
    machine::Machine,
    metrics,
    net::{self, LARGEST_REQUEST, Listener, OnDemand},
    opencue::Rqd,
    platform,
};

/// An agent that has adopted its frames and is about to answer calls.
pub(crate) struct Server {
    pub(crate) agent: Arc<Agent>,
    listener: Listener,
    routes: Routes,
}

impl Server {
    pub(crate) async fn start(settings: Settings) -> Result<Self> {
        config::check(&settings)?;
        let dialer = settings.tls.client.dialer()?;
        let anchor = settings.frames_unit.as_deref().map(platform::anchor_of).transpose()?;
        let supervisor =
            platform::open_supervisor(&settings.state_dir(), settings.containment.into(), anchor);
        let supervisor = supervisor.map_err(advise)?;
        let machine = Machine::survey(&settings, anchor, supervisor.gauge())?;

        let listen = match &settings.listen {
            Some(address) => address.clone(),
            None => net::default_listen(&settings.scheduler, AGENT_PORT).await.into(),
        };
        // Callers queue here until recovery is over, so none is told that a live frame is unknown.
        let listener = Listener::bind(&listen, &settings.tls).await?;
        let address = listener.local_addr()?;
        let name = net::reported_name(&settings.identity, address, &settings.scheduler).await?;

        if !pressure::protect_this_process() {
            tracing::debug!("no privilege to lower the agent's oom_score_adj");
        }
        let agent = Agent::start(settings, (name, address), machine, supervisor, dialer).await;
        metrics::serve(&agent).await?;
        Ok(Self { routes: routes(&agent).await, agent, listener })
    }

    /// Answers calls until `stop`. Frames keep running after that, unless they are tethered.
    pub(crate) async fn run<T>(self, stop: impl Future<Output = T>) -> T {
        self.listener.serve(self.routes, self.agent.gate.clone(), stop).await
    }
}

async fn routes(agent: &Arc<Agent>) -> Routes {
    let (health, health_service) = tonic_health::server::health_reporter();
    health.set_serving::<AgentServer<Api>>().await;
    health.set_serving::<RqdInterfaceServer<Rqd>>().await;
    health.set_serving::<RunningFrameServer<Rqd>>().await;
    let (api, rqd) = (Api(agent.clone()), Rqd(agent.clone()));
    Routes::new(AgentServer::new(api).max_decoding_message_size(LARGEST_REQUEST))
        .add_service(
            RqdInterfaceServer::new(rqd.clone()).max_decoding_message_size(LARGEST_REQUEST),
        )
        .add_service(RunningFrameServer::new(rqd).max_decoding_message_size(LARGEST_REQUEST))
        .add_service(health_service)
        .add_service(OnDemand(|| reflection().build_v1()))
        .add_service(OnDemand(|| reflection().build_v1alpha()))
}

fn reflection() -> tonic_reflection::server::Builder<'static> {
    tonic_reflection::server::Builder::configure()
        .register_encoded_file_descriptor_set(DESCRIPTORS)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        .with_service_name("framewarden.v1.Agent")
        .with_service_name("rqd.RqdInterface")
        .with_service_name("rqd.RunningFrame")
        .with_service_name("grpc.health.v1.Health")
}

fn advise(error: Error) -> anyhow::Error {
    match error {
        Error::NoCgroup(_) => anyhow!("{error}. `--containment auto` would run without one"),
        _ => anyhow!("{error}; choose another directory with --state-dir"),
    }
}

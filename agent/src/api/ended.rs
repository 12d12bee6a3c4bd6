//! Answering for an agent that has ended, from its state directory and within the asking process.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::Path,
    sync::Arc,
};

use anyhow::Result;
use framewarden_proto::v1::{self, agent_server::AgentServer};
use framewarden_supervisor::{Keeper, Supervisor};
use tonic::service::Routes;

use super::Api;
use crate::{
    config::Settings,
    machine::Machine,
    metrics::Metrics,
    model::HostState,
    net::{self, Allowed, Authorizer, Channel, Peer},
    runtime::{Agent, Inputs},
};

/// `host` is what that agent said of itself.
pub(crate) async fn of_ended_agent(state_dir: &Path, host: v1::Host) -> Result<Channel> {
    let mut settings = Settings { state_dir: Some(state_dir.into()), ..Settings::defaults()? };
    settings.frames.scratch_dir = Some(state_dir.into());
    let (supervisor, recovery) = Supervisor::inspect(state_dir, Keeper::this_program())?;
    let agent = Agent::of_history(Inputs {
        machine: Machine::survey(&settings, None, supervisor.gauge()?).await?,
        settings,
        name: host.name.clone(),
        listening: SocketAddr::from((Ipv4Addr::LOCALHOST, 0)),
        supervisor,
        recovery,
        host_state: HostState::default(),
        scheduler: None,
        observer: Arc::new(Metrics::default()),
    });
    let authorizer = Arc::new(Authorizer::new(Allowed::default(), Vec::new()));
    let api = Api { agent, authorizer, recorded_host: Some(host) };
    Ok(net::in_process(Routes::new(AgentServer::new(api)), Peer::Anonymous))
}

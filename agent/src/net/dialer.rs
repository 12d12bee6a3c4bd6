//! Connections to other programs, plain or with TLS.

use std::time::Duration;

use hyper::{Request, Response};
use hyper_util::client::legacy::connect::HttpConnector;
use tonic::{
    Status,
    body::Body,
    transport::{Certificate, ClientTlsConfig, Endpoint, Error, Identity},
};
use tower::util::BoxCloneSyncService;

use super::{Address, ClientFiles, ClientTls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const KEEPALIVE: Duration = Duration::from_secs(5);

/// The way to a service, over the network or within this process.
pub(crate) type Channel = BoxCloneSyncService<Request<Body>, Response<Body>, Error>;

#[derive(Clone, Default)]
pub(crate) struct Dialer {
    tls: Option<ClientTlsConfig>,
    /// Where this process listens itself.
    own: Option<(Address, Channel)>,
}

impl Dialer {
    pub(crate) fn new(tls: &ClientTls) -> anyhow::Result<Self> {
        let tls = tls.read()?.map(|ClientFiles { authorities, identity }| {
            let config = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authorities));
            match identity {
                Some((chain, key)) => config.identity(Identity::from_pem(chain, key)),
                None => config,
            }
        });
        Ok(Self { tls, own: None })
    }

    /// One that has no need of the network for `address`.
    pub(crate) fn with_own(address: Address, channel: Channel) -> Self {
        Self { tls: None, own: Some((address, channel)) }
    }

    /// Connects on first use, and again after a failure.
    pub(crate) fn channel(&self, address: &Address) -> Result<Channel, Status> {
        if let Some((_, channel)) = self.own.as_ref().filter(|(own, _)| own == address) {
            return Ok(channel.clone());
        }
        let endpoint = match &self.tls {
            None => Endpoint::from_shared(format!("http://{address}")),
            Some(tls) => Endpoint::from_shared(format!("https://{address}"))
                .and_then(|endpoint| endpoint.tls_config(tls.clone().domain_name(address.host()))),
        };
        let endpoint =
            endpoint.map_err(|error| Status::invalid_argument(format!("{address}: {error:?}")))?;
        // Tonic's own resolver would take a thread from the pool for each lookup that hangs.
        let address = address.clone();
        let mut connector = HttpConnector::new_with_resolver(tower::service_fn(move |_| {
            let address = address.clone();
            async move { address.resolve().await.map(Vec::into_iter) }
        }));
        connector.enforce_http(false);
        connector.set_nodelay(true);
        // Or a stream would wait for ever for a machine that has lost its power.
        connector.set_keepalive(Some(KEEPALIVE));
        connector.set_keepalive_interval(Some(KEEPALIVE));
        connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
        Ok(Channel::new(endpoint.connect_with_connector_lazy(connector)))
    }
}

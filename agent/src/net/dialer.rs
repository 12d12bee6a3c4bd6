//! Connections to other programs, plain or with TLS.

use std::time::Duration;

use hyper_util::client::legacy::connect::HttpConnector;
use tonic::{
    Status,
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity},
};

use super::{Address, ClientFiles, ClientTls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const KEEPALIVE: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub(crate) struct Dialer(Option<ClientTlsConfig>);

impl Dialer {
    pub(crate) fn new(tls: &ClientTls) -> anyhow::Result<Self> {
        Ok(Self(tls.read()?.map(|ClientFiles { authorities, identity }| {
            let config = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authorities));
            match identity {
                Some((chain, key)) => config.identity(Identity::from_pem(chain, key)),
                None => config,
            }
        })))
    }

    /// Connects on first use, and again after a failure.
    pub(crate) fn channel(&self, address: &Address) -> Result<Channel, Status> {
        let endpoint = match &self.0 {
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
        Ok(endpoint.connect_with_connector_lazy(connector))
    }
}

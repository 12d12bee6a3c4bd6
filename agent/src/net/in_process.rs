//! Calling a service of this very process, with no socket that another could reach.

use std::{convert::Infallible, future::ready};

use hyper::{Request, body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tonic::{
    service::Routes,
    transport::{Channel, Endpoint},
};
use tower::ServiceExt;

use super::{Caller, Peer, Rights};

const BUFFER_BYTES: usize = 64 << 10;

/// Its calls have full rights.
pub(crate) fn in_process(routes: Routes) -> Channel {
    let answer = move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(Caller { peer: Peer::Anonymous, rights: Rights::All });
        routes.clone().oneshot(request)
    };
    let connect = move |_| {
        let (near, far) = tokio::io::duplex(BUFFER_BYTES);
        let server = http2::Builder::new(TokioExecutor::new());
        tokio::spawn(server.serve_connection(TokioIo::new(far), service_fn(answer.clone())));
        ready(Ok::<_, Infallible>(TokioIo::new(near)))
    };
    Endpoint::from_static("http://localhost")
        .connect_with_connector_lazy(tower::service_fn(connect))
}

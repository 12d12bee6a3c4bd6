//! A gRPC proxy that loses and repeats messages.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use http_body_util::{BodyExt, Full};
use hyper::{
    Request, Response,
    body::{Bytes, Incoming},
    server::conn::http2,
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{net::TcpListener, task::JoinHandle};
use tonic::{body::Body, transport::Endpoint};
use tower::ServiceExt;

use super::block_on;

/// What happens to the first call of each method.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    RequestLost,
    ReplyLost,
    Repeated,
}

type Error = Box<dyn std::error::Error + Send + Sync>;
/// The first request to each path.
type Seen = Arc<Mutex<BTreeMap<String, Request<Bytes>>>>;

pub(crate) struct Wire {
    pub(crate) address: SocketAddr,
    target: SocketAddr,
    seen: Seen,
    task: JoinHandle<()>,
}

impl Fault {
    pub(crate) const ALL: [Self; 3] = [Self::RequestLost, Self::ReplyLost, Self::Repeated];
}

impl Wire {
    /// Listens one port above `target`, and raises that port in the reports that pass, so that a
    /// stub calls back through the agent's own wire.
    pub(crate) fn to(target: SocketAddr, fault: Fault) -> Self {
        let (address, seen) = (SocketAddr::new(target.ip(), target.port() + 1), Seen::default());
        let (listener, shared) = (block_on(TcpListener::bind(address)).unwrap(), seen.clone());
        let accept = async move {
            while let Ok((stream, _)) = listener.accept().await {
                let seen = shared.clone();
                let service =
                    service_fn(move |request| carry(request, target, fault, seen.clone()));
                tokio::spawn(
                    http2::Builder::new(TokioExecutor::new())
                        .serve_connection(TokioIo::new(stream), service),
                );
            }
        };
        Self {
            address,
            target,
            seen,
            task: block_on(async { tokio::runtime::Handle::current() }).spawn(accept),
        }
    }

    /// The paths that were called.
    pub(crate) fn calls(&self) -> BTreeSet<String> {
        self.seen.lock().unwrap().keys().cloned().collect()
    }

    /// Delivers a method's first request once more, as a network that had held a copy would.
    pub(crate) fn deliver_late(&self, method: &str) {
        let seen = self.seen.lock().unwrap().clone();
        let (_, request) =
            seen.into_iter().find(|(path, _)| path.ends_with(&format!("/{method}"))).unwrap();
        block_on(send(request, self.target)).unwrap();
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn carry(
    request: Request<Incoming>,
    target: SocketAddr,
    fault: Fault,
    seen: Seen,
) -> Result<Response<Body>, Error> {
    let (head, body) = request.into_parts();
    let mut body = body.collect().await?.to_bytes().to_vec();
    let [port, raised] =
        [0, 1].map(|raise| format!("framewarden.port\x12\x05{}", target.port() + raise));
    if let Some(at) = body.windows(port.len()).position(|window| window == port.as_bytes()) {
        body[at..at + port.len()].copy_from_slice(raised.as_bytes());
    }
    let request = Request::from_parts(head, Bytes::from(body));
    let is_first = {
        let mut seen = seen.lock().unwrap();
        let is_new = !seen.contains_key(request.uri().path());
        seen.entry(request.uri().path().into()).or_insert_with(|| request.clone());
        is_new
    };
    if is_first && fault != Fault::RequestLost {
        send(request.clone(), target).await?;
    }
    if is_first && fault != Fault::Repeated {
        return Err("lost".into());
    }
    send(request, target).await
}

async fn send(request: Request<Bytes>, target: SocketAddr) -> Result<Response<Body>, Error> {
    let channel = Endpoint::from_shared(format!("http://{target}"))?.connect().await?;
    Ok(channel.oneshot(request.map(|bytes| Body::new(Full::new(bytes)))).await?)
}

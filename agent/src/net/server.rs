//! Serving gRPC with every call checked at the gate.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use hyper::{Request, body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::graceful::{GracefulShutdown, Watcher},
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::timeout,
};
use tonic::service::Routes;
use tower::ServiceExt;

use super::{Address, Gate, access::Rights};

/// Connections for callers without full rights, who must not use up the agent's descriptors.
static GUEST_SEATS: Semaphore = Semaphore::const_new(64);
/// Long enough for a caller with no rights to be told so.
const STRANGERS_STAY: Duration = Duration::from_secs(2);

pub(crate) async fn bind(address: &Address) -> Result<TcpListener> {
    let bound = async { TcpListener::bind(&*address.resolve().await?).await }.await;
    bound.with_context(|| format!("cannot listen on {address} (choose another with --listen)"))
}

/// Returns after `stop`, once the answers under way have been sent or given up on.
pub(crate) async fn serve(listener: TcpListener, routes: Routes, gate: Gate, stop: impl Future) {
    let (gate, routes, connections) = (Arc::new(gate), routes.prepare(), GracefulShutdown::new());
    let accept = async {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    tokio::spawn(converse(
                        stream,
                        routes.clone(),
                        gate.clone(),
                        connections.watcher(),
                    ));
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    };
    tokio::select! {
        _ = stop => {}
        () = accept => {}
    }
    drop(listener);
    let _ = timeout(Duration::from_millis(500), connections.shutdown()).await;
}

async fn converse(stream: TcpStream, routes: Routes, gate: Arc<Gate>, watcher: Watcher) {
    let (Ok(from), Ok(to)) = (stream.peer_addr(), stream.local_addr()) else { return };
    let _ = stream.set_nodelay(true);
    let caller = gate.identify(from, to).await;
    let seat = (caller.rights < Rights::All).then(|| GUEST_SEATS.try_acquire());
    let stay = match (&seat, caller.rights) {
        (Some(Err(_)), _) => return,
        (_, Rights::None) => STRANGERS_STAY,
        _ => Duration::MAX,
    };
    let service = service_fn(move |mut request: Request<Incoming>| {
        let (routes, gate, caller) = (routes.clone(), gate.clone(), caller.clone());
        async move {
            if let Err(refusal) = gate.admit(&caller, request.uri().path()).await {
                return Ok::<_, Infallible>(refusal.into_http());
            }
            request.extensions_mut().insert(caller);
            routes.oneshot(request).await
        }
    });
    let mut http = http2::Builder::new(TokioExecutor::new());
    // Pings find the peers that vanished without closing, such as the client of a job.
    http.timer(TokioTimer::new()).keep_alive_interval(Duration::from_secs(30));
    let conversation = watcher.watch(http.serve_connection(TokioIo::new(stream), service));
    if let Ok(Err(error)) = timeout(stay, conversation).await {
        tracing::debug!("the connection from {from} failed: {error}");
    }
}

//! Serving gRPC with every call checked at the gate.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use hyper::{Request, body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::graceful::{GracefulShutdown, Watcher},
};
use tokio::net::{TcpListener, TcpStream};
use tonic::service::Routes;
use tower::ServiceExt;

use super::{Address, Gate};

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
    let _ = tokio::time::timeout(Duration::from_millis(500), connections.shutdown()).await;
}

async fn converse(stream: TcpStream, routes: Routes, gate: Arc<Gate>, watcher: Watcher) {
    let (Ok(from), Ok(to)) = (stream.peer_addr(), stream.local_addr()) else { return };
    let _ = stream.set_nodelay(true);
    let caller = gate.identify(from, to).await;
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
    // Pings find the peers that vanished without closing.
    http.timer(TokioTimer::new()).keep_alive_interval(Duration::from_secs(300));
    if let Err(error) = watcher.watch(http.serve_connection(TokioIo::new(stream), service)).await {
        tracing::debug!("the connection from {from} failed: {error}");
    }
}

//! Serving gRPC with every call checked at the gate.

use std::{convert::Infallible, error::Error, sync::Arc, time::Duration};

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
use tokio_rustls::TlsAcceptor;
use tonic::service::Routes;
use tower::ServiceExt;

use super::{Address, DEADLINE, Gate, Tls, access::Rights};

/// Connections for callers without full rights, who must not use up the agent's descriptors.
static GUEST_SEATS: Semaphore = Semaphore::const_new(64);
/// Long enough for a caller with no rights to be told so.
const STRANGERS_STAY: Duration = Duration::from_secs(2);

/// Callers queue from the moment that this exists.
pub(crate) struct Listener {
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
}

#[derive(Clone)]
struct Reception {
    routes: Routes,
    gate: Arc<Gate>,
    tls: Option<TlsAcceptor>,
}

impl Listener {
    pub(crate) async fn bind(address: &Address, tls: &Tls) -> Result<Self> {
        let tls = tls.acceptor()?;
        let bound = async { TcpListener::bind(&*address.resolve().await?).await }.await;
        let socket = bound.with_context(|| {
            format!("cannot listen on {address} (choose another with --listen)")
        })?;
        Ok(Self { socket, tls })
    }

    pub(crate) fn local_addr(&self) -> std::io::Result<std::net::SocketAddr> {
        self.socket.local_addr()
    }

    /// Returns what `stop` does, once the answers under way have been sent or given up on.
    pub(crate) async fn serve<T>(
        self,
        routes: Routes,
        gate: Arc<Gate>,
        stop: impl Future<Output = T>,
    ) -> T {
        let Self { socket, tls } = self;
        let (reception, connections) =
            (Reception { routes: routes.prepare(), gate, tls }, GracefulShutdown::new());
        let accept = async {
            loop {
                match socket.accept().await {
                    Ok((stream, _)) => {
                        drop(tokio::spawn(reception.clone().receive(stream, connections.watcher())))
                    }
                    Err(error) => {
                        tracing::warn!("cannot accept a connection: {error}");
                        tokio::time::sleep(Duration::from_millis(100)).await;
                    }
                }
            }
        };
        let stopped = tokio::select! {
            stopped = stop => stopped,
            never = accept => never,
        };
        drop(socket);
        let _ = timeout(Duration::from_millis(500), connections.shutdown()).await;
        stopped
    }
}

impl Reception {
    async fn receive(self, stream: TcpStream, watcher: Watcher) {
        let (Ok(from), Ok(to)) = (stream.peer_addr(), stream.local_addr()) else { return };
        let _ = stream.set_nodelay(true);
        let Self { routes, gate, tls } = self;
        let peer = gate.identify(from, to).await;
        let caller = gate.caller(peer.clone());
        let seat = (caller.rights < Rights::All).then(|| GUEST_SEATS.try_acquire());
        let stay = match (&seat, caller.rights) {
            (Some(Err(_)), _) => return,
            (_, Rights::None) => STRANGERS_STAY,
            _ => Duration::MAX,
        };

        let doorman = gate.clone();
        let service = service_fn(move |mut request: Request<Incoming>| {
            // For each call, so that a reload reaches connections that are already open.
            let caller = doorman.caller(peer.clone());
            let (admitted, routes) = (doorman.admit(&caller, request.uri().path()), routes.clone());
            request.extensions_mut().insert(caller);
            async move {
                match admitted {
                    Ok(()) => routes.oneshot(request).await,
                    Err(refusal) => Ok::<_, Infallible>(refusal.into_http()),
                }
            }
        });
        let mut http = http2::Builder::new(TokioExecutor::new());
        // Pings find the peers that vanished without closing, such as the client of a job.
        http.timer(TokioTimer::new()).keep_alive_interval(Duration::from_secs(30));
        let conversation = async {
            let Some(tls) = tls else {
                return Ok(watcher
                    .watch(http.serve_connection(TokioIo::new(stream), service))
                    .await?);
            };
            let stream = timeout(DEADLINE, tls.accept(stream)).await?.inspect_err(|error| {
                gate.complain(&caller, format!("{caller} failed the TLS handshake: {error}"));
            })?;
            Ok::<_, Box<dyn Error>>(
                watcher.watch(http.serve_connection(TokioIo::new(stream), service)).await?,
            )
        };
        if let Ok(Err(error)) = timeout(stay, conversation).await {
            tracing::debug!("the connection from {from} failed: {error}");
        }
    }
}

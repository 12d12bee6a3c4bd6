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

use super::{Address, DEADLINE, Gate, Seats, Tls, access::Rights};
use crate::machine;

/// In bytes. By default, Linux runs no command whose words and variables take half as much.
pub(crate) const LARGEST_REQUEST: usize = 4 << 20;
/// A host report lists every process of every frame.
pub(crate) const LARGEST_REPORT: usize = 64 << 20;
/// On one connection. HTTP/2 has clients hold further calls back.
const MOST_CALLS: u32 = 200;
/// A stub has one from each agent.
const MOST_CONNECTIONS: usize = 16_384;
const MOST_GUESTS: usize = 64;
/// Connections beyond those limits that are told why. Any more are just closed.
static STANDING_ROOM: Semaphore = Semaphore::const_new(16);
/// Long enough for a caller with no rights, or no seat, to be told so.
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
    seats: Arc<Seats>,
    tls: Option<TlsAcceptor>,
}

impl Listener {
    pub(crate) async fn bind(address: &Address, tls: &Tls) -> Result<Self> {
        let tls = tls.acceptor()?;
        let socket = address.bind().await.with_context(|| {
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
        let most = MOST_CONNECTIONS.min(machine::claim_descriptors() / 2);
        let seats = Seats::new("connections", most, MOST_GUESTS).into();
        let (reception, connections) =
            (Reception { routes: routes.prepare(), gate, seats, tls }, GracefulShutdown::new());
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
        let Self { routes, gate, seats, tls } = self;
        let peer = gate.identify(from, to).await;
        let caller = gate.caller(peer.clone());
        let (_seat, unseated) = match seats.take(&caller) {
            Ok(seat) => (Ok(seat), None),
            Err(refusal) => {
                gate.complain(&caller, format!("{caller} got no seat: {}", refusal.message()));
                let Ok(standing) = STANDING_ROOM.try_acquire() else { return };
                (Err(standing), Some(refusal))
            }
        };
        let is_welcome = unseated.is_none() && caller.rights > Rights::None;
        let stay = if is_welcome { Duration::MAX } else { STRANGERS_STAY };

        let doorman = gate.clone();
        let service = service_fn(move |mut request: Request<Incoming>| {
            // For each call, so that a reload reaches connections that are already open.
            let caller = doorman.caller(peer.clone());
            let admitted = doorman.admit(&caller, request.uri().path());
            let (admitted, routes) = (unseated.clone().map_or(admitted, Err), routes.clone());
            request.extensions_mut().insert(caller);
            async move {
                match admitted {
                    Ok(()) => routes.oneshot(request).await,
                    Err(refusal) => Ok::<_, Infallible>(refusal.into_http()),
                }
            }
        });
        let mut http = http2::Builder::new(TokioExecutor::new());
        http.max_concurrent_streams(MOST_CALLS);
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

//! Serving gRPC, with every call authorized.
//!
//! The accept loop is ours because tonic's server retries a failed `accept` without a pause, gives
//! every connection the same lifetime, and does not say whose TLS handshake failed.

use std::{convert::Infallible, future, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use hyper::{Request, Response, body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::graceful::{GracefulShutdown, Watcher},
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::{Notify, Semaphore},
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tonic::{Status, body::Body, service::Routes};
use tower::ServiceExt;

use super::{
    Address, Authorizer, ConcurrencyLimit, DEADLINE, Peer, Rights, Tls, limit::answer_within_budget,
};
use crate::platform;

/// In bytes. By default, Linux runs no command whose words and variables take half as much.
pub(crate) const MAX_REQUEST_BYTES: usize = 4 << 20;
/// A host report lists every process of every frame.
pub(crate) const MAX_REPORT_BYTES: usize = 64 << 20;
/// Concurrent calls on one connection. HTTP/2 has clients hold further calls back.
const MAX_CALLS: u32 = 200;
/// How much of a stream is made ahead of what its caller has read.
const MAX_SEND_BUFFER: usize = 16 << 10;
/// A stub has one connection from each agent.
const MAX_CONNECTIONS: usize = 16_384;
const MAX_UNPRIVILEGED_CONNECTIONS: usize = 64;
/// Connections beyond those limits whose calls are answered with the reason. Any more are closed.
static REJECT_BACKLOG: Semaphore = Semaphore::const_new(16);
/// How long a rejected connection takes calls: as long as a caller would wait for an answer.
const REJECT_TIMEOUT: Duration = DEADLINE;
/// How long a rejected connection then has to finish its calls.
const REJECT_CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long every connection has to finish its calls when the server stops.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(500);
/// After a failed `accept`, which fails again at once while we are out of file descriptors.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
/// Pings find the peers that vanished without closing, such as the client of a job.
const PING_INTERVAL: Duration = Duration::from_secs(30);

/// A connection is closed if it sends no byte, or makes no call, in these times. One that has made
/// a call may idle for ever, as a scheduler's channels do.
const FIRST_BYTE_TIMEOUT: Duration = DEADLINE;
const FIRST_CALL_TIMEOUT: Duration = Duration::from_secs(120);

/// A bound socket. The kernel queues callers until [`Listener::serve`] accepts them.
pub(crate) struct Listener {
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
}

/// What all connections share.
struct Handler {
    routes: Routes,
    authorizer: Arc<Authorizer>,
    limit: ConcurrencyLimit,
    tls: Option<TlsAcceptor>,
}

/// One accepted connection.
struct Connection {
    handler: Arc<Handler>,
    peer: Peer,
    /// The answer to every call, if the connection is beyond its limit.
    over_limit: Option<Status>,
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
        authorizer: Arc<Authorizer>,
        stop: impl Future<Output = T>,
    ) -> T {
        let Self { socket, tls } = self;
        let privileged = MAX_CONNECTIONS.min(platform::claim_descriptors() / 2);
        let limit = ConcurrencyLimit::new("connections", privileged, MAX_UNPRIVILEGED_CONNECTIONS);
        let handler = Arc::new(Handler { routes: routes.prepare(), authorizer, limit, tls });
        let connections = GracefulShutdown::new();
        let accept = async {
            loop {
                match socket.accept().await {
                    Ok((stream, _)) => {
                        tokio::spawn(handler.clone().handle(stream, connections.watcher()));
                    }
                    Err(error) => {
                        tracing::warn!("cannot accept a connection: {error}");
                        sleep(ACCEPT_RETRY_DELAY).await;
                    }
                }
            }
        };
        let stopped = tokio::select! {
            stopped = stop => stopped,
            never = accept => never,
        };
        drop(socket);
        let _ = timeout(SHUTDOWN_TIMEOUT, connections.shutdown()).await;
        stopped
    }
}

impl Handler {
    async fn handle(self: Arc<Self>, stream: TcpStream, shutdown: Watcher) {
        let Ok(from) = stream.peer_addr() else { return };
        let Ok(to) = stream.local_addr() else { return };
        let _ = stream.set_nodelay(true);
        let Some(peer) = self.authorizer.identify(from, to).await else { return };
        let caller = self.authorizer.caller(peer.clone());
        let mut connection = Connection { handler: self.clone(), peer, over_limit: None };
        let served = match self.limit.acquire(&caller) {
            Ok(_permit) if caller.rights == Rights::None => connection.reject(stream).await,
            Ok(_permit) => connection.serve(stream, shutdown).await,
            Err(refusal) => {
                let why = format!("{caller} may not connect: {}", refusal.message());
                self.authorizer.record_refusal(&caller, why);
                let Ok(_permit) = REJECT_BACKLOG.try_acquire() else { return };
                connection.over_limit = Some(refusal);
                connection.reject(stream).await
            }
        };
        if let Err(error) = served {
            tracing::debug!("the connection from {from} failed: {error}");
        }
    }
}

impl Connection {
    /// Serves only long enough to tell the caller why it is refused. The connection ends with a
    /// GOAWAY, since a call that is cut off would show its caller only a transport error.
    async fn reject(self, stream: TcpStream) -> Result<()> {
        let shutdown = GracefulShutdown::new();
        let serve = self.serve(stream, shutdown.watcher());
        let close = async {
            sleep(REJECT_TIMEOUT).await;
            timeout(REJECT_CLOSE_TIMEOUT, shutdown.shutdown()).await
        };
        tokio::select! {
            served = serve => served,
            closed = close => Ok(closed?),
        }
    }

    async fn serve(self, stream: TcpStream, shutdown: Watcher) -> Result<()> {
        timeout(FIRST_BYTE_TIMEOUT, stream.peek(&mut [0])).await.context("it sent nothing")??;
        let Some(tls) = &self.handler.tls else { return self.serve_http2(stream, shutdown).await };
        match timeout(DEADLINE, tls.accept(stream)).await? {
            Ok(stream) => self.serve_http2(stream, shutdown).await,
            Err(error) => {
                let caller = self.handler.authorizer.caller(self.peer);
                let why = format!("{caller} failed the TLS handshake: {error}");
                self.handler.authorizer.record_refusal(&caller, why);
                Err(error.into())
            }
        }
    }

    async fn serve_http2(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
        shutdown: Watcher,
    ) -> Result<()> {
        let connection = Arc::new(self);
        let first_call = Arc::new(Notify::new());
        let called = first_call.clone();
        let service = service_fn(move |request| {
            called.notify_one();
            connection.clone().answer(request)
        });
        let mut http = http2::Builder::new(TokioExecutor::new());
        http.max_concurrent_streams(MAX_CALLS).max_send_buf_size(MAX_SEND_BUFFER);
        http.timer(TokioTimer::new()).keep_alive_interval(PING_INTERVAL);
        let served = shutdown.watch(http.serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            served = served => Ok(served?),
            () = never_called(&first_call) => bail!("it made no call"),
        }
    }

    async fn answer(
        self: Arc<Self>,
        mut request: Request<Incoming>,
    ) -> Result<Response<Body>, Infallible> {
        if let Some(refusal) = &self.over_limit {
            return Ok(refusal.clone().into_http());
        }
        // Rights are looked up for each call, so that a reload reaches open connections.
        let caller = self.handler.authorizer.caller(self.peer.clone());
        if let Err(refusal) = self.handler.authorizer.authorize(&caller, request.uri().path()) {
            return Ok(refusal.into_http());
        }
        let (routes, has_full_rights) = (self.handler.routes.clone(), caller.has_full_rights());
        request.extensions_mut().insert(caller);
        if has_full_rights {
            routes.oneshot(request).await
        } else {
            Ok(answer_within_budget(routes, request).await)
        }
    }
}

/// Returns only if there is no first call in time.
async fn never_called(first_call: &Notify) {
    if timeout(FIRST_CALL_TIMEOUT, first_call.notified()).await.is_ok() {
        future::pending().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_connection_may_idle_only_after_its_first_call() {
        let first_call = Notify::new();
        assert!(timeout(2 * FIRST_CALL_TIMEOUT, never_called(&first_call)).await.is_ok());
        first_call.notify_one();
        assert!(timeout(1000 * FIRST_CALL_TIMEOUT, never_called(&first_call)).await.is_err());
    }
}

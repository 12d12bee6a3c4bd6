//! Answering scrapes. Whoever can reach the address may scrape, so what a caller can cost is small
//! and fixed. The authorizer is not asked: passing it would let a monitoring server run commands.

use std::{collections::VecDeque, convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use hyper::{
    Method, Request, Response, StatusCode,
    body::Incoming,
    header::{CONTENT_TYPE, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinHandle,
    time::{sleep, timeout},
};

use super::page::Page;
use crate::{net::Address, runtime::spawn_essential};

/// One more closes the oldest, so that idle callers cannot keep Prometheus out.
const MAX_CONNECTIONS: usize = 16;
/// For a connection's one request and its answer. It is Prometheus's own default.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REQUEST_BYTES: usize = 16 * 1024;
/// Keeps a flood of scrapes from taking the thread that launches and kills.
const ACCEPT_INTERVAL: Duration = Duration::from_millis(20);

/// Returns once the listener is bound.
pub(crate) async fn serve(address: &Address, page: Page) -> Result<()> {
    let listener = address.bind().await.with_context(|| {
        format!("cannot serve metrics on {address} (choose another with --metrics)")
    })?;
    tracing::info!("serving metrics at http://{}/metrics", listener.local_addr()?);
    spawn_essential("metrics server", accept_forever(listener, page.into()));
    Ok(())
}

async fn accept_forever(listener: TcpListener, page: Arc<Page>) {
    let mut open = VecDeque::<JoinHandle<()>>::new();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => open.push_back(tokio::spawn(serve_connection(stream, page.clone()))),
            Err(error) => tracing::debug!("cannot accept a scrape: {error}"),
        }
        open.retain(|connection| !connection.is_finished());
        if open.len() > MAX_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
        }
        sleep(ACCEPT_INTERVAL).await;
    }
}

async fn serve_connection(stream: TcpStream, page: Arc<Page>) {
    let service =
        service_fn(|request| std::future::ready(Ok::<_, Infallible>(answer(&page, &request))));
    let mut http = http1::Builder::new();
    http.keep_alive(false).half_close(true).max_buf_size(MAX_REQUEST_BYTES);
    let _ = timeout(CONNECTION_TIMEOUT, http.serve_connection(TokioIo::new(stream), service)).await;
}

fn answer(page: &Page, request: &Request<Incoming>) -> Response<String> {
    let (status, text) = match (request.method(), request.uri().path()) {
        (&Method::GET | &Method::HEAD, "/metrics") => match page.render() {
            Ok(text) => (StatusCode::OK, text),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
        },
        _ => (StatusCode::NOT_FOUND, "There is only GET /metrics.\n".into()),
    };
    let mut response = Response::new(text);
    *response.status_mut() = status;
    let format = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
    response.headers_mut().insert(CONTENT_TYPE, format);
    response
}

//! Answering scrapes. Whoever can reach the address may scrape, so what a caller can cost is small
//! and fixed. The gate is not asked: passing it would let a monitoring server run commands.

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

use crate::agent::Agent;

/// One more closes the oldest, so that idle callers cannot keep Prometheus out.
const MOST_CONNECTIONS: usize = 16;
/// For a connection's one request and its answer. It is Prometheus's own default.
const CONNECTION_TIME: Duration = Duration::from_secs(10);
const LONGEST_REQUEST: usize = 16 * 1024;
/// Keeps a flood of scrapes from taking the thread that launches and kills.
const ACCEPT_PAUSE: Duration = Duration::from_millis(20);

/// Returns once the listener, if one is configured, is bound.
pub(crate) async fn serve(agent: &Arc<Agent>) -> Result<()> {
    let Some(address) = agent.settings().metrics.clone() else { return Ok(()) };
    let listener = address.bind().await.with_context(|| {
        format!("cannot serve metrics on {address} (choose another with --metrics)")
    })?;
    tracing::info!("serving metrics at http://{}/metrics", listener.local_addr()?);
    tokio::spawn(accept_forever(listener, agent.clone()));
    Ok(())
}

async fn accept_forever(listener: TcpListener, agent: Arc<Agent>) {
    let mut open = VecDeque::<JoinHandle<()>>::new();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => open.push_back(tokio::spawn(converse(stream, agent.clone()))),
            Err(error) => tracing::debug!("cannot accept a scrape: {error}"),
        }
        open.retain(|connection| !connection.is_finished());
        if open.len() > MOST_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
        }
        sleep(ACCEPT_PAUSE).await;
    }
}

async fn converse(stream: TcpStream, agent: Arc<Agent>) {
    let service =
        service_fn(|request| std::future::ready(Ok::<_, Infallible>(answer(&agent, &request))));
    let mut http = http1::Builder::new();
    http.keep_alive(false).half_close(true).max_buf_size(LONGEST_REQUEST);
    let _ = timeout(CONNECTION_TIME, http.serve_connection(TokioIo::new(stream), service)).await;
}

fn answer(agent: &Arc<Agent>, request: &Request<Incoming>) -> Response<String> {
    let (status, text) = match (request.method(), request.uri().path()) {
        (&Method::GET | &Method::HEAD, "/metrics") => match super::page(agent) {
            Ok(page) => (StatusCode::OK, page),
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

//! Loki's push API.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use ureq::{
    Agent,
    http::Uri,
    tls::{Certificate, RootCerts, TlsConfig},
};

use super::backlog::Line;
use crate::{
    frames::Launch,
    net,
    text::{excerpt, printable},
};

pub(super) struct Client {
    agent: Agent,
    url: String,
    labels: Value,
}

pub(super) enum Failure {
    Passing(String),
    /// The same request would fail again.
    Refused(String),
}

/// The error does not quote the URL, which may hold a password.
pub(in crate::opencue) fn check(url: &str) -> Result<(), String> {
    let is_usable =
        |url: Uri| matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some();
    match url.parse().is_ok_and(is_usable) && url.len() <= 4096 {
        true => Ok(()),
        false => Err("loki_url is not a URL such as http://loki.example.com:3100".into()),
    }
}

impl Client {
    pub(super) fn new(base: &str, launch: &Launch, session_start: u64) -> Self {
        let url = format!("{}/loki/api/v1/push", base.trim_end_matches('/'));
        let is_encrypted = url.to_lowercase().starts_with("https");
        let roots =
            is_encrypted.then(rustls_native_certs::load_native_certs).map(|found| found.certs);
        let roots = roots.iter().flatten().map(|root| Certificate::from_der(root).to_owned());
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(net::crypto())
            .root_certs(RootCerts::Specific(Arc::new(roots.collect())));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_global(Some(Duration::from_secs(10)));
        let labels = json!({
            "host": launch.host_name,
            "job_name": launch.job_name,
            "frame_name": launch.frame_name,
            "username": launch.user_name,
            "frame_id": launch.key.frame_id,
            "session_start_time": session_start.to_string(),
        });
        Self { agent: config.build().into(), url, labels }
    }

    pub(super) fn encode(&self, lines: &[Line]) -> String {
        let values: Vec<_> =
            lines.iter().map(|line| (line.at.as_nanos().to_string(), &line.text)).collect();
        json!({ "streams": [{ "stream": self.labels, "values": values }] }).to_string()
    }

    pub(super) fn push(&self, body: &str) -> Result<(), Failure> {
        let request = self.agent.post(&self.url).content_type("application/json");
        let mut response =
            request.send(body).map_err(|error| Failure::Passing(error.to_string()))?;
        let (status, said) =
            (response.status(), response.body_mut().with_config().limit(64 << 10).read_to_string());
        let why =
            || printable(&excerpt(format!("{status} {}", said.unwrap_or_default()).trim(), 200));
        match status.as_u16() {
            200..300 => Ok(()),
            408 | 429 | 500.. => Err(Failure::Passing(why())),
            _ => Err(Failure::Refused(why())),
        }
    }
}

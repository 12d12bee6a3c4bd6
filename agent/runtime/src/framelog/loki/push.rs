//! Loki's push API.

use std::{sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use sysinfo::System;
use ureq::{
    Agent,
    http::Uri,
    tls::{Certificate, RootCerts, TlsConfig},
};

use super::backlog::Line;
use crate::{
    model::Launch,
    net,
    text::{excerpt, printable},
};

pub(super) struct Client {
    agent: Agent,
    url: String,
    authorization: Option<String>,
    tenant: Option<String>,
    labels: Value,
}

pub(super) enum Failure {
    Passing(String),
    /// The same request would fail again.
    Refused(String),
}

/// The error does not quote the URL, which may hold a password.
pub fn check(url: &str) -> Result<(), String> {
    let is_usable =
        |url: Uri| matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some();
    match url.parse().is_ok_and(is_usable) && url.len() <= 4096 {
        true => Ok(()),
        false => Err("loki_url is not a URL such as http://loki.example.com:3100".into()),
    }
}

/// The URL without its user and password, and those as basic authentication. ureq would send them
/// without undoing their `%` escapes.
fn split_credentials(url: &str) -> (String, Option<String>) {
    let authority = url.parse().ok().and_then(|url: Uri| url.authority().cloned());
    let Some((given, _)) = authority.as_ref().and_then(|all| all.as_str().rsplit_once('@')) else {
        return (url.into(), None);
    };
    let pair = if given.contains(':') { given.into() } else { format!("{given}:") };
    let encoded = BASE64_STANDARD.encode(percent_decode_str(&pair).collect::<Vec<_>>());
    (url.replacen(&format!("{given}@"), "", 1), Some(format!("Basic {encoded}")))
}

impl Client {
    pub(super) fn new(base: &str, launch: &Launch, session_start: u64) -> Self {
        let (base, authorization) = split_credentials(base);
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
            // As both RQDs have it, and not the address under which the host may be known.
            "host": System::host_name().unwrap_or_else(|_| launch.host_name.clone()),
            "job_name": launch.job_name,
            "frame_name": launch.frame_name,
            "username": launch.user_name,
            "frame_id": launch.key.frame_id,
            "session_start_time": session_start.to_string(),
        });
        Self {
            agent: config.build().into(),
            url,
            authorization,
            tenant: launch.loki_tenant.clone(),
            labels,
        }
    }

    pub(super) fn encode(&self, lines: &[Line]) -> String {
        let values: Vec<_> =
            lines.iter().map(|line| (line.at.as_nanos().to_string(), &line.text)).collect();
        json!({ "streams": [{ "stream": self.labels, "values": values }] }).to_string()
    }

    pub(super) fn push(&self, body: &str) -> Result<(), Failure> {
        let mut request = self.agent.post(&self.url).content_type("application/json");
        if let Some(authorization) = &self.authorization {
            request = request.header("authorization", authorization);
        }
        if let Some(tenant) = &self.tenant {
            request = request.header("x-scope-orgid", tenant);
        }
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

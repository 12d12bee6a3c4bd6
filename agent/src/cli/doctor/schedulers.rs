//! Whether the schedulers answer, and whether all of them could launch here.

use tonic::Code;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use super::CALL_TIMEOUT;
use crate::{
    config::Settings,
    net::{self, Address, Dialer},
    opencue::shows,
    service::{Finding, Grade},
    text::{excerpt, printable},
};

pub(super) async fn check(dialer: &Dialer, settings: &Settings, has_agent: bool) -> Vec<Finding> {
    let (mut findings, mut answering) = (Vec::new(), None);
    for address in settings.schedulers() {
        let (grade, text) = answers(dialer, address).await;
        answering = answering.or(Some(address).filter(|_| grade == Grade::Ok));
        findings.push((grade, text));
    }
    let Some(address) = answering else { return findings };
    // With failover, one that answers is enough to work.
    for (grade, _) in findings.iter_mut().filter(|(grade, _)| *grade == Grade::Fail) {
        *grade = Grade::Warn;
    }
    if settings.allowed.allow.is_empty() {
        // This stops a switch from RQD. A running agent shows by its refusals whether it matters.
        let grade = if has_agent { Grade::Warn } else { Grade::Fail };
        findings.extend(lost_shows(dialer, address).await.map(|why| (grade, why)));
    }
    findings
}

/// A health check changes nothing, and even a scheduler that lacks the service answers it.
async fn answers(dialer: &Dialer, address: &Address) -> Finding {
    let call = async {
        HealthClient::new(dialer.channel(address)?).check(HealthCheckRequest::default()).await
    };
    match net::within(CALL_TIMEOUT, call).await {
        Err(status) if net::is_unanswered(&status) => (
            Grade::Fail,
            format!(
                "{address} does not answer ({}); check `scheduler`, `tls-ca` and the firewall",
                net::describe(&status)
            ),
        ),
        Err(status) if status.code() == Code::PermissionDenied => {
            (Grade::Fail, format!("{address} refuses us: {}", status.message()))
        }
        _ => (Grade::Ok, format!("{address} answers")),
    }
}

/// Only a Cuebot has this call.
async fn lost_shows(dialer: &Dialer, address: &Address) -> Option<String> {
    let call = async { shows::of_the_rust_scheduler(dialer.channel(address)?).await };
    let shows = net::within(CALL_TIMEOUT, call).await.ok().filter(|shows| !shows.is_empty())?;
    Some(format!(
        "OpenCue's Rust scheduler books the shows {}, and this host would refuse its launches; \
         put its address in `allow`",
        printable(&excerpt(&shows.join(", "), 200))
    ))
}

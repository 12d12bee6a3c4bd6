//! Logs that go to Loki, as a stand-in for its push API receives them.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpListener},
    sync::{Arc, Mutex, MutexGuard},
    thread,
    time::SystemTime,
};

use framewarden_proto::rqd::RunFrame;
use rcgen::CertifiedKey;
use serde_json::{Value, json};
use tokio_rustls::rustls::{
    self, ServerConfig, ServerConnection, StreamOwned, pki_types::PrivateKeyDer,
};
use tonic::Code;

use crate::rig::*;

crate::cases! {
    Everywhere, Nothing:
        lines_arrive_with_opencues_labels_while_the_agent_is_down;
    Once, Nothing:
        a_loki_that_hangs_stalls_no_frame,
        an_outage_keeps_the_latest_lines_until_it_ends,
        refused_lines_go_to_the_file_and_are_not_sent_again,
        https_trusts_the_hosts_authorities;
}

#[derive(Default)]
struct Received {
    /// What to answer with in place of 204.
    status: Option<u16>,
    refused: usize,
    heads: Vec<String>,
    streams: Vec<Value>,
}

pub(super) struct Loki {
    pub(super) address: SocketAddr,
    received: Arc<Mutex<Received>>,
}

impl Loki {
    pub(super) fn start(status: Option<u16>) -> Self {
        Self::at(fresh_address(), status, None)
    }

    fn at(address: SocketAddr, status: Option<u16>, tls: Option<Arc<ServerConfig>>) -> Self {
        let listener = TcpListener::bind(address).unwrap();
        let received = Arc::new(Mutex::new(Received { status, ..Received::default() }));
        let loki = Self { address, received: received.clone() };
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                match &tls {
                    Some(tls) => answer(
                        StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), stream),
                        &received,
                    ),
                    None => answer(stream, &received),
                };
            }
        });
        loki
    }

    fn received(&self) -> MutexGuard<'_, Received> {
        self.received.lock().unwrap()
    }

    /// Once the footer is among them: each line's time and text.
    pub(super) fn lines(&self) -> Vec<(u128, String)> {
        wait_until("the footer", || {
            let last = self.received().streams.last().map(Value::to_string);
            last.is_some_and(|last| last.contains("===\"]]") && last.contains("renderhost"))
        });
        let received = self.received();
        let values =
            received.streams.iter().flat_map(|stream| stream["values"].as_array().unwrap());
        values
            .map(|pair| {
                (pair[0].as_str().unwrap().parse().unwrap(), pair[1].as_str().unwrap().into())
            })
            .collect()
    }
}

fn answer(stream: impl Read + Write, received: &Mutex<Received>) -> Option<()> {
    let (mut stream, mut head) = (BufReader::new(stream), String::new());
    while stream.read_line(&mut head).ok()? > 2 {}
    let mut body =
        vec![0; head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok())?];
    stream.read_exact(&mut body).ok()?;
    let mut received = received.lock().unwrap();
    if received.status.is_none() {
        received.heads.push(head);
        received.streams.push(serde_json::from_slice::<Value>(&body).unwrap()["streams"][0].take());
    } else {
        received.refused += 1;
    }
    let status = received.status.unwrap_or(204);
    write!(
        stream.get_mut(),
        "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"
    )
    .ok()
}

fn launch(rig: &Rig, loki_url: String, command: &str) -> RunFrame {
    rig.send(RunFrame { loki_url, ..rig.frame(command) })
}

fn log_error(rig: &Rig, frame: &RunFrame) -> String {
    assert_eq!(exit(&rig.done(frame)), (0, 0));
    rig.client.own_frame(frame).outcome.unwrap().log_error
}

fn lines_arrive_with_opencues_labels_while_the_agent_is_down(setup: Setup) {
    let (mut rig, loki) = (Rig::start(setup, &["--loki-tenant", "farm"]), Loki::start(None));
    let began = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let frame = launch(
        &rig,
        format!("http://me:secret%40@{}/", loki.address),
        &format!("{}; seq 3", await_file("go")),
    );
    wait_until("the header", || !loki.received().streams.is_empty());
    rig.crash();
    rig.site.touch("go");

    let lines = loki.lines();
    let mut texts: Vec<_> = lines.iter().map(|(_, text)| &**text).collect();
    texts.retain(|text| !text.starts_with("Image: "));
    assert_has(&texts.join("\n"), "=\n1\n2\n3\n\n=");
    assert!(lines.is_sorted_by(|a, b| a.0 < b.0) && !texts.concat().contains("secret"));
    let labels = loki.received().streams[0]["stream"].clone();
    let session: u64 = labels["session_start_time"].as_str().unwrap().parse().unwrap();
    assert!(began <= session && u128::from(session) <= lines[0].0 / 1_000_000_000);
    let expected = json!({
        "host": sysinfo::System::host_name().unwrap(), "job_name": "job", "frame_name": frame.frame_name,
        "username": ALICE.name, "frame_id": frame.frame_id, "session_start_time": session.to_string(),
    });
    assert!(loki.received().streams.iter().all(|stream| stream["stream"] == expected), "{labels}");
    let head = loki.received().heads[0].clone();
    assert!(
        head.starts_with("POST /loki/api/v1/push ") && head.contains("Basic bWU6c2VjcmV0QA=="),
        "{head}"
    );
    assert_has(&head, "x-scope-orgid: farm");

    rig.restart();
    assert_eq!((exit(&rig.done(&frame)), rig.log_path(&frame).exists()), ((0, 0), false));
    assert_has(&rig.cli(&["logs", &frame.frame_id]).err, "Loki");
}

fn a_loki_that_hangs_stalls_no_frame(setup: Setup) {
    let (rig, silent) = (Rig::start(setup, &[]), TcpListener::bind(fresh_address()).unwrap());
    let frame = launch(&rig, format!("http://{}", silent.local_addr().unwrap()), "seq 30000");
    assert_has(&log_error(&rig, &frame), "Loki has yet to take 30");

    let refusal =
        rig.client.launch(&RunFrame { loki_url: "loki:3100".into(), ..rig.frame("true") });
    assert_eq!(refusal.unwrap_err().code(), Code::InvalidArgument);
}

fn an_outage_keeps_the_latest_lines_until_it_ends(setup: Setup) {
    let (rig, loki) = (Rig::start(setup, &[]), Loki::start(Some(503)));
    let numbers: Vec<_> = (0..12_000).map(|number| format!("{number:01000}")).collect();
    std::fs::write(rig.site.path("text"), numbers.join("\n")).unwrap();
    let frame = launch(&rig, format!("http://{}", loki.address), "cat text");
    assert_has(&log_error(&rig, &frame), "Loki has yet to take");
    wait_until("a second try", || loki.received().refused > 1);

    loki.received().status = None;
    let lines = loki.lines();
    let dropped = lines.iter().find_map(|(_, text)| {
        text.strip_prefix("[framewarden dropped ")?.split(' ').next()?.parse::<usize>().ok()
    });
    let kept: Vec<_> =
        lines.iter().map(|(_, text)| text).filter(|text| text.len() == 1000).collect();
    assert_eq!(
        (kept.len() + dropped.unwrap(), kept.last().copied()),
        (numbers.len(), numbers.last())
    );
    assert!(kept.is_sorted() && kept.len() < 9000);
    wait_until("the keeper to leave", || rig.site.keepers().is_empty());
}

fn refused_lines_go_to_the_file_and_are_not_sent_again(setup: Setup) {
    let (rig, loki) = (Rig::start(setup, &[]), Loki::start(Some(400)));
    let frame = launch(&rig, format!("http://{}", loki.address), &await_file("go"));
    wait_until("the header's refusal", || loki.received().refused == 1);
    loki.received().status = None;
    rig.site.touch("go");
    assert_has(&log_error(&rig, &frame), "400 Bad Request");
    assert!(loki.lines().iter().all(|(_, text)| !text.contains("JobSpec")));
    assert_has(&rig.log(&frame), "\nRenderQ JobSpec ");
}

fn https_trusts_the_hosts_authorities(setup: Setup) {
    let (site, [address, untrusted]) = (Site::new(setup), [(); 2].map(|()| fresh_address()));
    let [(trusted, pem), (unknown, _)] = [address, untrusted].map(|address| {
        let CertifiedKey { cert, signing_key } =
            rcgen::generate_simple_self_signed([address.ip().to_string()]).unwrap();
        #[expect(deprecated, reason = "the agent has the same")]
        let tls =
            ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let key = PrivateKeyDer::Pkcs8(signing_key.serialize_der().into());
        (
            Loki::at(
                address,
                None,
                Some(tls.with_single_cert(vec![cert.der().clone()], key).unwrap().into()),
            ),
            cert.pem(),
        )
    });
    std::fs::write(site.path("roots.pem"), pem).unwrap();
    let rig = Rig::started_by(site, &[], |site, args| {
        let mut command = site.command(args);
        command.env("SSL_CERT_FILE", site.path("roots.pem"));
        command
    });
    let [_, refused] = [address, untrusted]
        .map(|address| launch(&rig, format!("https://{address}"), "echo hello"));
    assert!(trusted.lines().iter().any(|(_, text)| text == "hello"));
    assert_has(&log_error(&rig, &refused), "Loki has yet to take");
    assert!(unknown.received().streams.is_empty());
}

//! TLS on the listeners, the report client and the command line.

use std::{fs, net::SocketAddr};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;

use super::run::columns;
use crate::rig::*;

crate::cases! {
    Once, Nothing:
        a_job_runs_with_mutual_tls_in_every_direction,
        a_caller_needs_a_certificate_from_our_authority,
        #[cfg(unix)] a_frame_and_housekeeping_can_call_an_agent_that_speaks_tls,
        reports_go_only_to_a_scheduler_that_we_trust,
        bad_files_stop_the_start_by_name;
}

const CLIENT: [&str; 6] =
    ["--tls-ca", "farm-ca.pem", "--tls-cert", "farm.pem", "--tls-key", "farm.key"];
const MUTUAL: [&str; 2] = ["--tls-client-ca", "farm-ca.pem"];

/// Writes `NAME-ca.pem`, and from that authority `NAME.pem` with `NAME.key`.
fn issue(site: &Site, name: &str, hosts: &[SocketAddr]) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, name);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let hosts: Vec<_> = hosts.iter().map(|host| host.ip().to_string()).collect();
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new(hosts).unwrap().signed_by(&key, &authority).unwrap();
    for (ending, pem) in
        [("-ca.pem", authority.pem()), (".pem", certificate.pem()), (".key", key.serialize_pem())]
    {
        fs::write(site.path(&format!("{name}{ending}")), pem).unwrap();
    }
}

/// A stub and an agent that share a certificate, and each have `flags`.
fn farm(setup: Setup, flags: &[&str], agents_flags: &[&str]) -> Farm {
    let mut farm = Farm::without_agents(setup);
    let mut agent = Agent::new(&farm.site, "agent", farm.address, &[flags, agents_flags].concat());
    issue(&farm.site, "farm", &[farm.address, agent.address]);
    farm.start_stub(flags);
    agent.start(&farm.site);
    farm.agents.push(agent);
    farm
}

fn status(farm: &Farm, flags: &[&str]) -> Finished {
    farm.site.output(&[&["status", "--agent", &farm.agents[0].address.to_string()], flags].concat())
}

fn a_job_runs_with_mutual_tls_in_every_direction(setup: Setup) {
    let farm = farm(setup, &[&CLIENT[..], &MUTUAL].concat(), &[]);
    let job = farm.submit(&[&CLIENT[..], &["--json", "--retries", "0", "--", "exit 7"]].concat());
    assert_eq!(columns(&job, &["frame", "exit_status"]), json!([[1, 7]]));
    let doctor = farm
        .site
        .output(&[&["doctor", "--config", "/dev/null"], &farm.agents[0].args()[1..]].concat());
    assert_eq!(doctor.code, Some(0), "{doctor:?}");
    assert_has(&doctor.out, "none was refused");
}

fn a_caller_needs_a_certificate_from_our_authority(setup: Setup) {
    let farm = farm(setup, &[&CLIENT[..], &MUTUAL].concat(), &[]);
    issue(&farm.site, "other", &[farm.agents[0].address]);
    for flags in [
        &[][..],
        &["--tls-ca", "farm-ca.pem"],
        &["--tls-ca", "farm-ca.pem", "--tls-cert", "other.pem", "--tls-key", "other.key"],
        &["--tls-ca", "other-ca.pem", "--tls-cert", "farm.pem", "--tls-key", "farm.key"],
    ] {
        let refused = status(&farm, flags);
        assert_eq!((refused.code, &*refused.out), (Some(1), ""), "{flags:?}");
        assert_has(&refused.err, "check --tls-ca");
    }
    let host = status(&farm, &[&CLIENT[..], &["--json"]].concat()).json();
    assert_has(host["refusals"][0].as_str().unwrap(), "failed the TLS handshake");
}

#[cfg(unix)]
fn a_frame_and_housekeeping_can_call_an_agent_that_speaks_tls(setup: Setup) {
    let program = framewarden().display();
    let farm = farm(setup, &CLIENT, &["--housekeeping", &format!("{program} drain swept")]);
    let text = format!("{program} release --cores 0.5 > left; echo $FRAMEWARDEN_TLS_KEY > key");
    assert_eq!(farm.submit(&[&CLIENT[..2], &["--", &text]].concat()).code, Some(0));
    assert_eq!(
        [farm.site.read("left"), farm.site.read("key")],
        ["The frame has 0.5 cores left.\n", "\n"]
    );
    wait_until("the drain", || status(&farm, &CLIENT[..2]).out.contains("drained: swept"));
}

fn reports_go_only_to_a_scheduler_that_we_trust(setup: Setup) {
    let mut farm = Farm::without_agents(setup);
    issue(&farm.site, "farm", &[farm.address]);
    issue(&farm.site, "other", &[farm.address]);
    farm.start_stub(&CLIENT[2..]);
    farm.add_agent(farm.address, &["--tls-ca", "other-ca.pem"]).wait_to_say("UnknownIssuer");
    assert!(!farm.site.read("stub.log").contains("offers"));
    farm.add_agent(farm.address, &CLIENT[..2]).wait_to_say("reporting to");
}

fn bad_files_stop_the_start_by_name(setup: Setup) {
    let site = Site::new(setup);
    issue(&site, "farm", &[]);
    issue(&site, "other", &[]);
    for (flags, why) in [
        (&["--tls-cert", "farm.pem"][..], "tls-cert and tls-key go together"),
        (&MUTUAL, "tls-client-ca needs tls-cert and tls-key"),
        (&["--tls-ca", "absent.pem"], "cannot read absent.pem"),
        (&["--tls-ca", "farm.key"], "farm.key holds no PEM certificate"),
        (
            &["--tls-cert", "farm.pem", "--tls-key", "farm.pem"],
            "farm.pem holds no unencrypted PEM private key",
        ),
        (
            &["--tls-cert", "farm.pem", "--tls-key", "other.key"],
            "cannot use farm.pem with other.key",
        ),
    ] {
        let listen = fresh_address().to_string();
        let refused =
            site.output(&[&["serve", "--state-dir", "state", "--listen", &listen], flags].concat());
        assert_eq!(refused.code, Some(1));
        assert_has(&refused.err, why);
    }
}

//! Changing settings under a running agent.

use std::{fs, net::TcpStream};

use Signal::SIGHUP;
use framewarden_proto::rqd::RunFrame;
use tonic::Code;

use super::OVERBOARD;
use crate::rig::*;

crate::cases! {
    Once, Nothing:
        new_frames_get_new_settings_and_running_ones_keep_theirs,
        what_takes_a_restart_is_kept_and_named,
        a_bad_config_keeps_the_old_one;
    Once, Root:
        a_reload_reaches_connections_that_are_open;
}

fn configured(setup: Setup, text: &str) -> Rig {
    let site = Site::new(setup);
    fs::write(site.path("a.toml"), text).unwrap();
    Rig::at(site, &["--config", "a.toml"])
}

/// Returns what the agent logged about it.
fn reload(rig: &Rig, text: &str) -> String {
    let before = rig.agent.log().len();
    fs::write(rig.site.path("a.toml"), text).unwrap();
    Process::signal_pid(rig.agent.pid(), SIGHUP);
    wait_for("the reload", || {
        rig.agent.log()[before..].lines().find(|line| line.contains(" settings")).map(String::from)
    })
}

fn new_frames_get_new_settings_and_running_ones_keep_theirs(setup: Setup) {
    let rig = configured(setup, "tags = ['old']");
    let earlier = rig.sleeping("sleep 600");
    let said = reload(&rig, "tags = ['new']\nmemory-exit = 'signal'\nprolog = 'echo prepared'");
    assert!(said.ends_with("reloaded the settings"), "{said}");
    assert_eq!(rig.scheduler.next_status().host.unwrap().tags[0], "new");

    let later = rig.sleeping("sleep 600");
    let exits = [&earlier, &later].map(|frame: &RunFrame| exit(&rig.killed(frame, OVERBOARD)));
    assert_eq!(exits, [(33, 9), (1, 33)]);
    assert_eq!(rig.output(&later), ["prepared"]);
}

fn what_takes_a_restart_is_kept_and_named(setup: Setup) {
    let rig = configured(setup, "memory = '300M'");
    let said = reload(&rig, "memory = '400M'\ngpus = 2\nfacility = 'new'");
    assert_has(&said, "it takes a restart to change gpus, memory");
    let host = rig.client.host().host.unwrap();
    assert_eq!((host.total_mem, host.num_gpus, &*host.facility), (300 * MIB, 0, "new"));
}

fn a_bad_config_keeps_the_old_one(setup: Setup) {
    let rig = configured(setup, "facility = 'old'");
    let check = || rig.site.output(&["config", "check", "--config", "a.toml"]);
    assert_eq!(check().code, Some(0));
    for (mistake, why) in [
        ("memroy = '1G'", "a.toml, line 2: unknown key"),
        ("history = -1", "a.toml, line 2: history"),
        ("tags = [", "a.toml, line 2"),
        ("fallback-user = 'root'", "fallback-user root is root"),
        ("tls-cert = 'host.pem'", "tls-cert and tls-key go together"),
        ("tls-ca = 'absent.pem'", "cannot read absent.pem"),
    ] {
        let said = reload(&rig, &format!("facility = 'new'\n{mistake}"));
        assert_has(&said, "keeping the old settings");
        assert_has(&said, why);
        assert_eq!(rig.client.host().host.unwrap().facility, "old");
        let checked = check();
        assert_ne!(checked.code, Some(0));
        assert_has(&checked.err, why);
    }
}

fn a_reload_reaches_connections_that_are_open(setup: Setup) {
    let rig = configured(setup, &format!("allow-users = ['{}']", BOB.name));
    let bob = Client::over(as_user(&BOB, || TcpStream::connect(rig.agent.address).unwrap()));
    bob.launch(&rig.frame("true")).unwrap();
    reload(&rig, "");
    assert_eq!(bob.launch(&rig.frame("true")).unwrap_err().code(), Code::PermissionDenied);
}

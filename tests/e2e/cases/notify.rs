//! What the agent tells a service manager. `tests/hosts/systemd` has a real one.

use std::{
    fs,
    os::unix::{fs::PermissionsExt, net::UnixDatagram},
};

use nix::sys::signal::{SIGHUP, SIGTERM};

use crate::rig::*;

crate::cases! {
    Once, Nothing:
        the_manager_hears_of_each_change_of_state;
}

fn the_manager_hears_of_each_change_of_state(setup: Setup) {
    let mut rig = Rig::start(setup, &[]);
    rig.sleeping("sleep 600");
    rig.crash();
    let path = rig.site.path("notify");
    let manager = UnixDatagram::bind(&path).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o666)).unwrap();
    manager.set_nonblocking(true).unwrap();
    let hear = |words: &str| {
        wait_for(words, || {
            let mut message = [0; 1024];
            let length = manager.recv(&mut message).ok()?;
            Some(String::from_utf8_lossy(&message[..length]).into_owned())
                .filter(|m| m.contains(words))
        })
    };

    let mut command = rig.site.command(&rig.agent.args());
    command.env("NOTIFY_SOCKET", &path);
    rig.agent.start_as(command);
    assert_eq!(hear("="), "READY=1\n");
    assert_eq!(hear("="), "WATCHDOG=1\nSTATUS=1 frame running on 1 of 64 cores\n");
    rig.cli(&["drain", "new", "disks"]);
    hear("; drained: new disks");

    Process::signal_pid(rig.agent.pid(), SIGHUP);
    hear("RELOADING=1");
    hear("READY=1");
    rig.agent.stop(SIGTERM);
    hear("STOPPING=1");
}

//! The service's whole life, under the real service manager.

use std::{env, fs, net::TcpStream, path::Path, process::Command};

use framewarden_proto::{
    rqd::{RqdStaticRestartNowRequest, RunFrame},
    v1::FrameState,
};

use crate::rig::*;

crate::cases! {
    Once, Service:
        frames_outlive_a_restart_a_crash_and_an_upgrade_but_not_an_uninstall;
}

/// Takes the service away again, even from a case that fails.
struct Installation<'a>(&'a Site);

impl Installation<'_> {
    #[track_caller]
    fn ask(&self, words: &[&str], code: i32) -> String {
        let said = self.0.output(&[&["service"], words].concat());
        assert_eq!(said.code, Some(code), "{words:?}: {said:?}");
        said.out + &said.err
    }

    fn pid(&self) -> u32 {
        let said = self.ask(&["status"], 0);
        said.split(['(', ')']).nth(1).unwrap().trim_start_matches("pid ").parse().unwrap()
    }
}

impl Drop for Installation<'_> {
    fn drop(&mut self) {
        self.0.output(&["service", "uninstall"]);
        let _ = fs::remove_dir_all(in_folder("ProgramData", ""));
    }
}

fn in_folder(variable: &str, name: &str) -> std::path::PathBuf {
    Path::new(&env::var_os(variable).unwrap()).join("framewarden").join(name)
}

fn frames_outlive_a_restart_a_crash_and_an_upgrade_but_not_an_uninstall(setup: Setup) {
    let (site, scheduler, address) =
        (Site::new(setup), Scheduler::start(fresh_address()), fresh_address());
    let config = in_folder("ProgramData", "framewarden.toml");
    assert!(!config.exists(), "this host has an installation of its own");
    // The service's account cannot enter the test's folder otherwise.
    let _ = Command::new("icacls")
        .arg(site.dir())
        .args(["/grant", "*S-1-5-11:(OI)(CI)F", "/t", "/q"])
        .output();
    let service = Installation(&site);
    assert_has(&service.ask(&["status"], 3), "not installed");
    let settings = format!(
        "scheduler = '{}'\nlisten = '{address}'\ncores = 4\nreport-interval = '200ms'\nscratch-dir = '{}'\n",
        scheduler.address,
        site.dir().display()
    );
    fs::create_dir_all(config.parent().unwrap()).unwrap();
    fs::write(&config, format!("core = 4\n{settings}")).unwrap();
    assert_has(&service.ask(&["install", "--scheduler", "cuebot"], 1), "is never overwritten");
    assert_has(&service.ask(&["install"], 1), "line 1: unknown key \"core\"");
    assert_has(&service.ask(&["status"], 3), "It failed: ");
    fs::write(&config, settings).unwrap();
    service.ask(&["start"], 0);
    assert_has(
        &service.ask(&["status"], 0),
        r"runs as NT SERVICE\framewarden, and starts with Windows",
    );
    wait_until("a boot report", || scheduler.heard().boots.len() == 1);

    let client = || Client::over(TcpStream::connect(address).unwrap());
    let launch = |command: &str| {
        Some(site.frame(command, 512)).inspect(|frame| client().launch(frame).unwrap()).unwrap()
    };
    let is_running = |frame: &RunFrame| client().state(frame) == FrameState::Running;
    let (finite, endless) = (launch(&format!("{}; exit 7", await_file("go"))), launch("sleep 600"));
    wait_until("both frames", || is_running(&finite) && is_running(&endless));
    let upsets: [&dyn Fn(); 4] = [
        &|| {
            drop([
                service.ask(&["stop"], 0),
                service.ask(&["status"], 3),
                service.ask(&["start"], 0),
            ])
        },
        &|| {
            let pid = service.pid();
            // It takes the privilege to end another account's process.
            assert!(
                Command::new("taskkill")
                    .args(["/F", "/PID", &pid.to_string()])
                    .output()
                    .unwrap()
                    .status
                    .success()
            );
            wait_until("the manager to notice", || {
                !site.output(&["service", "status"]).out.contains(&format!("(pid {pid})"))
            });
            // Windows would restart it in two seconds. Wine does not.
            service.ask(&["start"], 0);
        },
        &|| drop(service.ask(&["install"], 0)),
        &|| drop(block_on(client().rqd().restart_rqd_now(RqdStaticRestartNowRequest {}))),
    ];
    for upset in upsets {
        let boots = scheduler.next_status().host.map(|_| scheduler.heard().boots.len());
        upset();
        wait_until("a boot report", || Some(scheduler.heard().boots.len()) > boots);
        wait_until("the adoption", || is_running(&finite) && is_running(&endless));
    }
    let listed = site.output(&["ps", "--json", "--agent", &address.to_string()]).json();
    assert_eq!(listed.as_array().unwrap().len(), 2);
    site.touch("go");
    assert_eq!(exit(&scheduler.completion(&finite)), (7, 0));

    assert_eq!(site.running("sleep 600").len(), 1);
    service.ask(&["uninstall"], 0);
    assert_eq!(
        (exit(&scheduler.completion(&endless)), site.running("sleep 600").len()),
        ((286, 9), 0)
    );
    wait_until("the service to go", || {
        site.output(&["service", "status"]).out.contains("not installed")
    });
    assert!(config.exists() && !in_folder("ProgramFiles", "framewarden.exe").exists());
    let log = fs::read_dir(in_folder("ProgramData", "logs"))
        .unwrap()
        .flatten()
        .map(|file| fs::read_to_string(file.path()).unwrap());
    assert_has(&log.collect::<String>(), "shutting down, as the service manager asked");
}

//! `framewarden service install`, and what `doctor` makes of its work.

use std::{
    env,
    fs::{self, File},
    io::Write,
    net::TcpListener,
    os::windows::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, SystemTime},
};

use windows_registry::LOCAL_MACHINE;
use windows_service::service::{ServiceFailureActions, ServiceFailureResetPeriod, ServiceSidType};
use windows_sys::Win32::Storage::FileSystem::FILE_SHARE_READ;

use crate::rig::*;

crate::cases! {
    Once, Service:
        an_install_can_be_repeated_and_finishes_the_job,
        a_failed_install_leaves_the_host_as_it_was,
        a_failed_start_is_tried_again_and_a_stop_is_not_undone,
        doctor_checks_the_installation_and_asks_the_service;
    Once, Accounts:
        the_service_changes_accounts_and_a_wrong_password_changes_nothing;
}

const ENVIRONMENT: &str = r"SYSTEM\CurrentControlSet\Control\Session Manager\Environment";
const POLICIES: &str = r"SOFTWARE\Policies\Microsoft\Windows\System";

/// What an installation changes outside its own folders.
pub(super) fn traces() -> [Option<String>; 5] {
    let task = Path::new(&env::var_os("SystemRoot").unwrap()).join(r"System32\Tasks\framewarden");
    let task = fs::read(task).ok().map(|it| String::from_utf8_lossy(&it).replace('\0', ""));
    let [path, helper, source, policy] = [
        (ENVIRONMENT, "Path"),
        (r"SOFTWARE\Microsoft\Windows\CurrentVersion\Run", "framewarden"),
        (r"SYSTEM\CurrentControlSet\Services\EventLog\Application\framewarden", "EventMessageFile"),
        (POLICIES, "DisableForceUnload"),
    ]
    .map(|(key, name)| machine_value(key, name));
    [path, helper, source, policy, task]
}

/// The program with other bytes. Windows ignores what follows the end of an executable.
pub(super) fn later_version(site: &Site) -> PathBuf {
    let path = site.path("later.exe");
    fs::write(&path, [fs::read(framewarden()).unwrap(), b"later".into()].concat()).unwrap();
    path
}

fn has_firewall_rule() -> bool {
    let show = ["advfirewall", "firewall", "show", "rule", "name=framewarden"];
    Command::new("netsh").args(show).output().unwrap().status.success()
}

fn an_install_can_be_repeated_and_finishes_the_job(setup: Setup) {
    let service = Installation::prepare(setup);
    let before = traces();
    let scheduler = service.scheduler.address.to_string();
    for boots in 1..=2 {
        service.ask(&["install", "--scheduler", &scheduler], 0);
        wait_until("a boot report", || service.scheduler.heard().boots.len() == boots);
    }
    let pid = service.pid();
    assert_has(&service.ask(&["install", "--scheduler", "127.0.0.1:1"], 1), "is never overwritten");
    assert_has(
        &service.ask(&["install", "--account", "no-such-user"], 1),
        "cannot find the account",
    );
    assert_eq!(service.pid(), pid);

    let [Some(path), Some(_helper), Some(_source), Some(policy), Some(task)] = traces() else {
        panic!("only {:?}", traces());
    };
    // Wine keeps no task's command.
    assert_has(&task, if is_wine() { "has failed" } else { "service start --if-failed" });
    let folder = installed_program().parent().unwrap().display().to_string();
    assert_eq!((path.split(';').filter(|entry| *entry == folder).count(), &*policy), (1, "1"));
    let files = fs::read_dir(&folder).unwrap().flatten().filter(|entry| entry.path().is_file());
    assert_eq!(files.count(), 1, "the same version was put in place again");
    assert_has(&events(), concat!("version ", env!("CARGO_PKG_VERSION"), " is starting"));
    // Wine has no firewall, and one user who owns everything.
    if !is_wine() {
        assert!(has_firewall_rule());
        let settings = r"SYSTEM\CurrentControlSet\Services\framewarden";
        assert_eq!(machine_value(settings, "DelayedAutostart").as_deref(), Some("1"));
        let members =
            Command::new("net").args(["localgroup", "Performance Monitor Users"]).output();
        assert_has(&Finished::from(members.unwrap()).out, r"NT SERVICE\framewarden");
        for name in ["", "state", "framewarden.toml"] {
            let script =
                format!("[IO.File]::GetAccessControl('{}').Sddl", data_file(name).display());
            let said: Finished = Command::new("powershell").arg(script).output().unwrap().into();
            assert!(said.out.starts_with("O:BA"), "{name}: {said:?}");
        }
    }

    // As it is found on the PATH, where it has to remove itself.
    let removed = service.site.program(&installed_program(), &["service", "uninstall"]).output();
    assert!(removed.as_ref().unwrap().status.success(), "{removed:?}");
    assert_eq!(traces(), before);
    assert!(!installed_program().exists() && (is_wine() || !has_firewall_rule()));
    service.wait_until_gone();
    assert_has(&service.ask(&["uninstall"], 0), "not installed");
}

fn a_failed_install_leaves_the_host_as_it_was(setup: Setup) {
    let service = Installation::prepare(setup);
    let mut before = traces();
    service.configure("core = 4");
    assert_has(&service.ask(&["install"], 1), "line 1: unknown key \"core\"");
    // The source of events stays, or the reason could not be read.
    let source = traces()[2].clone();
    assert!(source.is_some() && before[2].is_none());
    before[2] = source;
    service.configure("");
    let taken = TcpListener::bind(service.address).unwrap();
    let said = service.ask(&["install"], 1);
    assert_has(&said, &format!("the service did not start: cannot listen on {}", service.address));
    assert_has(&said, "The installation was taken back");
    assert_has(&events(), &format!("has failed: cannot listen on {}", service.address));
    service.wait_until_gone();
    assert_eq!((traces(), installed_program().exists()), (before, false));
    drop(taken);

    service.ask(&["install"], 0);
    let frame = service.launch("sleep 600");
    let later = later_version(&service.site);
    let fail_to_upgrade = || {
        let upgrade = service.site.program(&later, &["service", "install"]).output();
        let said = Finished::from(upgrade.unwrap());
        assert_eq!(said.code, Some(1), "{said:?}");
        assert!(fs::read(installed_program()).unwrap() == fs::read(framewarden()).unwrap());
        said.err
    };
    // As a scanner does that never lets go.
    let held = File::options().read(true).share_mode(FILE_SHARE_READ).open(installed_program());
    assert_has(&fail_to_upgrade(), "cannot rename");
    drop(held);
    service.wait_until_running(&frame);

    // The new version fails to start, and so for the same reason does the old.
    let taken = TcpListener::bind(fresh_address()).unwrap();
    service.configure(&format!("metrics = '{}'", taken.local_addr().unwrap()));
    assert_has(&fail_to_upgrade(), "On taking the installation back, the service did not start");
    assert_has(&service.doctor(&[]), "It failed: ");
    drop(taken);
    service.ask(&["start"], 0);
    service.wait_until_running(&frame);
}

fn a_failed_start_is_tried_again_and_a_stop_is_not_undone(setup: Setup) {
    let service = Installation::start(setup, "");
    // Wine runs no task.
    let retry = || match is_wine() {
        true => drop(service.ask(&["start", "--if-failed"], 0)),
        false => {
            let run = Command::new("schtasks").args(["/run", "/tn", "framewarden"]).output();
            assert!(run.unwrap().status.success());
        }
    };
    let says = |state| service.site.output(&["service", "status"]).out.contains(state);
    // As `sc.exe stop` does.
    service.handle().unwrap().stop().unwrap();
    wait_until("the stop", || says("is stopped"));
    service.ask(&["start", "--if-failed"], 0);
    assert!(says("is stopped"));

    // As after a boot at which the process never ran.
    let note = File::options().write(true).open(data_file(r"logs\stopped.txt")).unwrap();
    note.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(1)).unwrap();
    drop(note);
    service.ask(&["start", "--if-failed"], 0);
    assert!(says("is running"));
    service.ask(&["stop"], 0);

    // So that the service manager leaves it to the task, as it does a refused logon.
    let no_recovery = ServiceFailureActions {
        reset_period: ServiceFailureResetPeriod::Never,
        reboot_msg: None,
        command: None,
        actions: Some(Vec::new()),
    };
    service.handle().unwrap().update_failure_actions(no_recovery).unwrap();
    service.configure("core = 4");
    service.ask(&["start"], 1);
    service.configure("");
    retry();
    wait_until("the service", || says("is running"));
}

fn doctor_checks_the_installation_and_asks_the_service(setup: Setup) {
    let service = Installation::start(setup, r"log-root-map = ['/shots=Y:\logs']");
    let said = service.doctor(&[]);
    for finding in [
        "ok service The service is running",
        r"ok privileges every frame runs as NT SERVICE\framewarden",
        &format!("ok account it can write to {}", data_file("state").display()),
        r"FAIL account it cannot write to Y:\logs",
        // Wine keeps no rights.
        if is_wine() { "warn logon right" } else { "ok logon right" },
        "ok registry",
        "ok firewall the agent listens on loopback",
        "ok PATH",
        "ok failed starts",
    ] {
        assert_has(&said, finding);
    }
    assert_eq!(said.matches("privileges").count(), 1, "{said}");
    assert!(!said.contains("kill-grace"), "{said}");

    // `doctor` listens on nothing, and dials loopback.
    let everywhere = ["--listen", "0.0.0.0:18444"];
    if is_wine() {
        assert_has(&service.doctor(&everywhere), "FAIL firewall no rule opens port 18444");
        // Wine's netsh does nothing, so this is what Windows' would have written.
        let policy = r"SYSTEM\CurrentControlSet\Services\SharedAccess\Parameters\FirewallPolicy";
        let program = installed_program().display().to_string();
        let rule =
            format!("v2.30|Action=Allow|Active=TRUE|Dir=In|Protocol=6|App={program}|Name=ours|");
        LOCAL_MACHINE
            .create(format!(r"{policy}\FirewallRules"))
            .unwrap()
            .set_string("a", rule)
            .unwrap();
        let said = service.doctor(&everywhere);
        LOCAL_MACHINE.remove_tree(policy).unwrap();
        assert_has(&said, "ok firewall the rule \"ours\" opens port 18444");
    } else {
        assert_has(&service.doctor(&everywhere), "ok firewall");
        assert_has(&said, "desktop heap");
    }

    let environment = LOCAL_MACHINE.create(ENVIRONMENT).unwrap();
    let folder = format!(";{}", installed_program().parent().unwrap().display());
    let path = environment.get_string("Path").unwrap().replace(&folder, "");
    environment.set_expand_string("Path", path).unwrap();
    LOCAL_MACHINE.create(POLICIES).unwrap().remove_value("DisableForceUnload").unwrap();
    service.configure("kill-grace = '5m'");
    service.ask(&["stop"], 0);
    let faults =
        ["FAIL service", "warn PATH", "warn registry", "warn shutdown Windows waits only 1m00s"];
    let said = service.doctor(&[]);
    faults.iter().for_each(|fault| assert_has(&said, fault));

    service.ask(&["install"], 0);
    let said = service.doctor(&[]);
    assert!(!faults.iter().any(|fault| said.contains(fault)) && !said.contains("FAIL"), "{said}");
}

fn the_service_changes_accounts_and_a_wrong_password_changes_nothing(setup: Setup) {
    let service = Installation::start(setup, "");
    let user = env::var("FRAMEWARDEN_TEST_USER").unwrap();
    let install_with = |password: &str| {
        let words = ["service", "install", "--account", &user, "--password-stdin"];
        let mut install = service.site.command(&words).stdin(Stdio::piped()).spawn().unwrap();
        writeln!(install.stdin.take().unwrap(), "{password}").unwrap();
        install.wait().unwrap().success()
    };
    let pid = service.pid();
    assert!(!install_with("wrong"));
    assert_eq!(service.pid(), pid);
    assert!(install_with(&env::var("FRAMEWARDEN_TEST_PASSWORD").unwrap()));
    // Without the password, which stays.
    service.ask(&["install"], 0);
    assert_has(&service.doctor(&[]), "ok logon right");

    service.ask(&["install", "--account", r"NT AUTHORITY\NetworkService"], 0);
    assert_has(&service.doctor(&[]), "warn privileges");
    let frame = service.launch("sleep 600");
    service.ask(&["install"], 0);
    service.wait_until_running(&frame);
    let sid_type = service.handle().unwrap().get_config_service_sid_info().unwrap();
    assert_eq!(sid_type, ServiceSidType::Unrestricted);
}

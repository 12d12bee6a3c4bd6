//! The service, under the real service manager.

use std::{
    env, fs,
    net::{SocketAddr, TcpStream},
    path::{Path, PathBuf},
    process::Command,
    sync::MutexGuard,
};

use framewarden_proto::{rqd::RunFrame, v1::FrameState};
use windows_service::{
    service::{Service, ServiceAccess},
    service_manager::{ServiceManager, ServiceManagerAccess},
};

use super::{Setup, is_wine, take_the_machine};
use crate::rig::{Client, Scheduler, Site, fresh_address, wait_until};

/// Takes the service away again, even from a case that fails.
pub(crate) struct Installation {
    pub(crate) site: Site,
    pub(crate) scheduler: Scheduler,
    pub(crate) address: SocketAddr,
    _machine: MutexGuard<'static, ()>,
}

impl Installation {
    /// Nothing is installed yet, and there is no config.
    pub(crate) fn prepare(setup: Setup) -> Self {
        let machine = take_the_machine();
        assert!(
            !data_file("framewarden.toml").exists(),
            "this host has an installation of its own"
        );
        let site = Site::new(setup);
        // The service's account cannot enter the test's folder otherwise.
        let mut grant = Command::new("icacls");
        let _ = grant.arg(site.dir()).args(["/grant", "*S-1-5-11:(OI)(CI)F", "/t", "/q"]).output();
        let scheduler = Scheduler::start(fresh_address());
        Self { site, scheduler, address: fresh_address(), _machine: machine }
    }

    /// A running service, with `more` lines in its config.
    pub(crate) fn start(setup: Setup, more: &str) -> Self {
        let service = Self::prepare(setup);
        service.configure(more);
        service.ask(&["install"], 0);
        service
    }

    pub(crate) fn configure(&self, more: &str) {
        let settings = format!(
            "{more}\nscheduler = '{}'\nlisten = '{}'\ncores = 4\nreport-interval = '200ms'\n\
             pressure-headroom = '1M'\nscratch-dir = '{}'\n",
            self.scheduler.address,
            self.address,
            self.site.dir().display()
        );
        fs::create_dir_all(data_file("")).unwrap();
        fs::write(data_file("framewarden.toml"), settings).unwrap();
    }

    /// `framewarden service WORDS`, which must exit with `code`.
    #[track_caller]
    pub(crate) fn ask(&self, words: &[&str], code: i32) -> String {
        let said = self.site.output(&[&["service"], words].concat());
        assert_eq!(said.code, Some(code), "{words:?}: {said:?}");
        said.out + &said.err
    }

    /// Its lines, without the padding between columns.
    pub(crate) fn doctor(&self, flags: &[&str]) -> String {
        let said = self.site.output(&[&["doctor"], flags].concat());
        let line = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n";
        said.out.lines().chain(said.err.lines()).map(line).collect()
    }

    pub(crate) fn handle(&self) -> Option<Service> {
        let manager = ServiceManager::local_computer(None::<&str>, ServiceManagerAccess::CONNECT);
        manager.unwrap().open_service("framewarden", ServiceAccess::ALL_ACCESS).ok()
    }

    #[track_caller]
    pub(crate) fn pid(&self) -> u32 {
        self.handle().unwrap().query_status().unwrap().process_id.unwrap()
    }

    pub(crate) fn client(&self) -> Client {
        Client::over(TcpStream::connect(self.address).unwrap())
    }

    /// Returns once the frame is running.
    #[track_caller]
    pub(crate) fn launch(&self, command: &str) -> RunFrame {
        let frame = self.site.frame(command, 512);
        self.client().launch(&frame).unwrap();
        self.wait_until_running(&frame);
        frame
    }

    #[track_caller]
    pub(crate) fn wait_until_running(&self, frame: &RunFrame) {
        wait_until("a running frame", || self.client().state(frame) == FrameState::Running);
    }

    pub(crate) fn wait_until_gone(&self) {
        wait_until("the service to go", || self.handle().is_none());
    }

    pub(crate) fn log(&self) -> String {
        let files = fs::read_dir(data_file("logs")).into_iter().flatten().flatten();
        files.filter_map(|file| fs::read_to_string(file.path()).ok()).collect()
    }
}

impl Drop for Installation {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the service's log\n{}", self.log());
        }
        self.site.output(&["service", "uninstall"]);
        self.wait_until_gone();
        // The service's process closes its log only after it has reported its stop.
        wait_until("the data to go", || {
            fs::remove_dir_all(data_file("")).is_ok() || !data_file("").exists()
        });
    }
}

pub(crate) fn data_file(name: &str) -> PathBuf {
    Path::new(&env::var_os("ProgramData").unwrap()).join("framewarden").join(name)
}

pub(crate) fn installed_program() -> PathBuf {
    Path::new(&env::var_os("ProgramFiles").unwrap()).join(r"framewarden\framewarden.exe")
}

/// A text or a number below `HKEY_LOCAL_MACHINE`.
pub(crate) fn machine_value(key: &str, name: &str) -> Option<String> {
    let key = windows_registry::LOCAL_MACHINE.open(key).ok()?;
    key.get_string(name).or_else(|_| key.get_u32(name).map(|number| number.to_string())).ok()
}

/// The texts of the service's events. `tests/hosts/windows` has Wine trace them to a file.
pub(crate) fn events() -> String {
    if is_wine() {
        return String::from_utf8_lossy(&fs::read(r"C:\events.log").unwrap()).into();
    }
    // As XML, which has the text even where no source is registered to word it.
    let query = "/q:*[System[Provider[@Name='framewarden']]]";
    let found = Command::new("wevtutil").args(["qe", "Application", query, "/f:xml"]).output();
    String::from_utf8_lossy(&found.unwrap().stdout).into()
}

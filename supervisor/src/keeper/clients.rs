//! The other trees that a tree's daemons serve, and telling them when one is killed.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
};

use crate::{
    neighbours,
    process::{self, Process, SocketTable},
    store::AttemptDir,
};

/// A kill waits for the search, so it looks at no more processes than this.
const MAX_SERVERS: usize = 256;
/// In an attempt's directory: a line for each daemon that its tree has lost.
const NOTICES: &str = "notices";

/// Connections that some processes have accepted from this host, each with its client's inode.
pub(super) struct Connections(Vec<(Process, u64)>);

impl Connections {
    /// `None` if there are none, as is usual.
    pub(super) fn of(processes: &[Process]) -> Option<Self> {
        let mut table = None;
        let mut found = Vec::new();
        for server in processes.iter().take(MAX_SERVERS) {
            let sockets = server.sockets();
            if !sockets.is_empty() {
                let clients = table.get_or_insert_with(SocketTable::read).clients(&sockets);
                found.extend(clients.into_iter().map(|client| (server.clone(), client)));
            }
        }
        (!found.is_empty()).then_some(Self(found))
    }

    pub(super) fn serve_another_tree(&self) -> bool {
        !self.served().is_empty()
    }

    /// Leaves word for each tree's keeper, which puts it in its log. This waits for the state disk.
    pub(super) fn warn(&self, own_log: &str) {
        for (attempt_dir, server) in self.served() {
            let (name, pid) = (server.name(), server.id.pid);
            let notice = format!(
                "this frame was connected to {name} (pid {pid}), which was killed with the frame \
                 that started it ({own_log}); name it in shared-daemons to let it stay"
            );
            let mut options = File::options();
            let notices = options.append(true).create(true).mode(0o600);
            // That tree may have ended meanwhile.
            let _ = notices
                .open(attempt_dir.join(NOTICES))
                .and_then(|mut file| file.write_all((notice.replace('\n', " ") + "\n").as_bytes()));
        }
    }

    /// Each other tree that has a client, by its attempt's directory, with the server.
    fn served(&self) -> Vec<(PathBuf, &Process)> {
        let all = Process::all();
        let mut served = Vec::new();
        for (keeper, attempt_dir) in neighbours::own_users_keepers(&all) {
            let tree = process::with_descendants(all.clone(), |found| found.parent == keeper);
            let sockets: Vec<_> = tree.iter().flat_map(Process::sockets).collect();
            let servers = self.0.iter().filter(|(_, client)| sockets.contains(client));
            served.extend(servers.map(|(server, _)| (attempt_dir.clone(), server)));
        }
        served
    }
}

/// What other keepers have left for this attempt.
pub(super) fn notices(dir: &AttemptDir) -> Vec<String> {
    let text = fs::read_to_string(dir.path().join(NOTICES)).unwrap_or_default();
    text.lines().map(String::from).collect()
}

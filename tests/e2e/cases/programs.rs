//! Real programs, each run in a plain shell and then as a frame. They must end alike.

use std::{
    collections::BTreeMap,
    fs::{self, Permissions},
    os::unix::{fs::PermissionsExt, process::ExitStatusExt},
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;

use crate::rig::*;

/// Makes a case of each `name: fields of a Program;`.
macro_rules! programs {
    ($($name:ident: $($field:ident = $value:expr),+;)+) => {
        crate::cases! { Once, Programs: $($name),+; }
        $(fn $name(_: Setup) {
            compare(&Program { $($field: $value,)+ ..Program::default() });
        })+
    };
}

programs! {
    blender_renders: script = &format!("{CYCLES} -o $PWD/cube -f 1");
    blender_renders_to_dev_shm: script = &format!("{CYCLES} -o $SHM/cube -f 1");
    blender_crashes: status = 139, reports = "# backtrace", script = "
        ulimit -c 0; echo begun > begun
        exec blender -b --factory-startup --python-expr 'import ctypes; ctypes.string_at(0)'";
    povray_renders: script = "
        echo 'sphere { z * 3, 1 pigment { rgb x } } light_source { 9, 1 }' > ball.pov
        povray ball.pov +W32 +H32 -D +FB";
    ffmpeg_encodes_from_a_named_pipe: script = "
        mkfifo $TMPDIR/frames
        ffmpeg -v error -y -f lavfi -i testsrc=d=1:s=64x64 -f nut $TMPDIR/frames &
        ffmpeg -v error -i $TMPDIR/frames -threads 1 -bitexact movie.mp4";
    mpi_ranks_share_memory: script = r#"
        mpicc -o $TMPDIR/sum -x c - <<< '
            #include <mpi.h>
            #include <stdio.h>
            int main() {
                int rank, sum;
                MPI_Init(0, 0);
                MPI_Comm_rank(MPI_COMM_WORLD, &rank);
                MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
                printf("%d\n", sum);
                return MPI_Finalize();
            }'
        mpirun --oversubscribe -np 3 --mca plm isolated --mca pml ob1 --mca btl self,vader \
            --mca oob_tcp_if_include lo $TMPDIR/sum > sums"#;
    python_has_a_manager_a_pool_and_shared_memory: script = r#"python3 > result -c 'if True:
        import multiprocessing as mp
        from multiprocessing.shared_memory import SharedMemory
        with mp.Manager() as manager, mp.get_context("forkserver").Pool(2) as pool:
            found, memory = manager.list(pool.map(abs, [-1, -2])), SharedMemory(create=True, size=2)
            child = mp.Process(target=lambda: memory.buf.__setitem__(0, sum(found)))
            child.start()
            child.join()
            print(found, memory.buf[0])
            memory.unlink()'"#;
    a_jvm_starts_a_child_and_runs_its_shutdown_hook: status = 3, script = r#"
        echo 'class Job { public static void main(String[] none) throws Exception {
            Runtime.getRuntime().addShutdownHook(new Thread(() -> System.out.println("hook")));
            new ProcessBuilder("id", "-un").inheritIO().start().waitFor();
            System.exit(3);
        } }' > Job.java
        java -Xmx64m -XX:TieredStopAtLevel=1 Job.java > printed"#;
    ffmpeg_grabs_a_screen_of_xvfb_run: script = &format!("
        xvfb-run -a -n $((200 + RANDOM % 700)) -s '-retro -screen 0 64x64x24 -nolisten tcp' sh -c '{GRAB}'");
    ffmpeg_grabs_a_screen_of_the_host: needs_display = true, script = GRAB;
    ssh_agent_stays_behind: leaves_daemon = true, script = "
        eval $(ssh-agent); ssh-keygen -q -t ed25519 -N '' -C key -f $TMPDIR/key
        ssh-add $TMPDIR/key; ssh-add -l | cut -d ' ' -f 3- > keys";
    gpg_starts_its_agent: leaves_daemon = true, script = "
        gpg --batch --passphrase '' --quick-generate-key artist ed25519
        echo approved | gpg --sign | gpg --decrypt > verified";
    tmux_runs_a_job_in_its_server: leaves_daemon = true, script = "
        export TMUX_TMPDIR=$TMPDIR LANG=C.UTF-8
        tmux new-session -d 'seq 9 > counted; tmux wait-for -S counted; exec cat'
        tmux wait-for counted";
    git_caches_a_password: leaves_daemon = true, script = r"
        printf 'protocol=https\nhost=example.com\nusername=a\npassword=b\n' | git credential-cache store
        printf 'protocol=https\nhost=example.com\n' | git credential-cache get > found";
    a_session_bus_answers: needs_host = true, script = "
        dbus-run-session dbus-send --print-reply=literal --dest=org.freedesktop.DBus / \
            org.freedesktop.DBus.ListNames > names";
    gzip_reads_late_from_a_process_substitution: script = "
        seq 5000 > >(sleep 3; gzip > numbers.gz)";
    tee_copies_a_whole_script: script = "exec > >(tee copy) 2>&1; seq -f 'said: %g' 2000";
    xz_is_left_to_finish_under_nohup: script = "
        seq 500000 > $TMPDIR/numbers; nohup xz -c $TMPDIR/numbers > numbers.xz 2> /dev/null &";
    make_shares_its_job_slots: script = r"
        printf 'all: ; $(MAKE) a b c d\na b c d: ; echo $@ > $@\n' > Makefile
        make -j 3 2> complaints";
    script_gives_a_terminal: script = "
        script -qec 'test -t 0 && echo said: a terminal > /dev/tty; stty size > size' /dev/null";
    standard_streams_open_by_name: script = r#"
        echo said: out > /dev/stdout; echo said: error >> /dev/stderr; cat /dev/stdin
        echo said: tee | tee /dev/fd/2 > copy; python3 -c 'open("/dev/stdout", "w").write("said: Python\n")'"#;
    signals_have_their_usual_effects: script = "
        yes | head -1; echo ${PIPESTATUS[0]} > statuses
        for signal in INT HUP QUIT; do ulimit -c 0
            timeout --preserve-status -s $signal 1 sleep 60 || echo $? >> statuses
        done
        set -m; sleep 60 & kill -STOP %+; wait $! || echo $? >> statuses; kill -KILL %+";
    sqlite_writers_share_a_database: script = "
        sqlite3 $SHM/db 'pragma journal_mode = wal; create table t(n)'
        seq 8 | xargs -P 4 -I @ sqlite3 -cmd '.timeout 60000' $SHM/db 'insert into t values (@)'
        sqlite3 $SHM/db 'select sum(n) from t' > sum; rm $SHM/db*";
    gdb_traces_a_crash: script = "
        gdb -nx -batch -ex run --args sh -c 'kill -SEGV $$' | grep -o 'received signal SIGSEGV' > seen";
}

const CYCLES: &str = "blender -b --factory-startup -E CYCLES -F BMP --python-expr 'if True:
    import bpy; scene = bpy.context.scene; scene.render.resolution_percentage = 3
    scene.cycles.samples = 2; scene.cycles.use_denoising = False'";
/// It uses MIT-SHM, and complains if it has to do without.
const GRAB: &str =
    "ffmpeg -v warning -probesize 32 -f x11grab -draw_mouse 0 -i $DISPLAY -frames 1 -update 1 screen.bmp 2>&1 |
        grep -i -e shm -e shared > complaints || true; test -s screen.bmp";
/// What the test's image lacks of the programs that it borrows from the host.
const SETTINGS: [&str; 4] = ["java", "openmpi", "povray", "ld.so"];

#[derive(Default)]
struct Program<'a> {
    /// For `bash -e`. The files that it leaves in its directory and in `$SHM` are compared, and so
    /// are the lines that it prints with `said: `.
    script: &'a str,
    /// As a shell gives it.
    status: i32,
    /// What must be readable afterwards: in a shell's `TMPDIR`, or in a frame's log.
    reports: &'a str,
    leaves_daemon: bool,
    /// An X server that is no frame's.
    needs_display: bool,
    /// It cannot work in an image.
    needs_host: bool,
}

#[derive(Debug, PartialEq)]
struct Ending {
    status: i32,
    /// The SHA-256 of each, by its name.
    files: BTreeMap<String, String>,
    said: Vec<String>,
    has_report: bool,
}

fn compare(program: &Program<'_>) {
    let display = program.needs_display.then(Display::start);
    let trial = |backend, who| Trial::new(program, Setup { backend, who }, display.as_ref());
    let (expected, log) = trial(Backend::Cgroup, Who::User).in_shell();
    assert!(
        expected.status == program.status && expected.has_report && !expected.files.is_empty(),
        "it does not work in a shell: {expected:?}\n{log}"
    );
    let mut frames = vec![
        ("`run`", trial(Backend::Cgroup, Who::User).under_run()),
        ("`serve`", trial(Backend::Cgroup, Who::Root).under_serve()),
    ];
    if !program.needs_host {
        frames.push(("`serve`, in an image", trial(Backend::Image, Who::Root).under_serve()));
    }
    let differences = frames.iter().filter(|(_, (ending, _))| *ending != expected);
    let differences: String = differences
        .map(|(way, (ending, log))| format!("Under {way}: {ending:?}\n{log}\n"))
        .collect();
    assert!(differences.is_empty(), "In a shell: {expected:?}\n{differences}");
}

/// One run of a program, always as [`ALICE`], in folders of its own.
struct Trial<'a> {
    program: &'a Program<'a>,
    site: Site,
    shm: TempDir,
    temp_dir: PathBuf,
}

impl<'a> Trial<'a> {
    const COMMAND: &'static str = "exec bash -e job";

    fn new(program: &'a Program<'a>, setup: Setup, display: Option<&Display>) -> Self {
        let (site, shm) = (Site::new(setup), tempfile::tempdir_in("/dev/shm").unwrap());
        let temp_dir = site.path("scratch");
        assert_eq!(temp_dir.as_os_str().len(), 40);
        for folder in [&temp_dir, &site.path("out"), &site.path("home"), shm.path()] {
            fs::create_dir_all(folder).unwrap();
            fs::set_permissions(folder, Permissions::from_mode(0o777)).unwrap();
        }
        // The test's user has no home on the host. In an image, the keeper must provide one.
        let home = if setup.backend == Backend::Image { "$HOME" } else { "$PWD/home" };
        let display = display.map_or("", |display| &display.name);
        let script = format!(
            "export PATH=/usr/bin:/bin HOME={home} SHM={} DISPLAY={display}; cd out\n{}\n",
            shm.path().display(),
            program.script
        );
        fs::write(site.path("job"), script).unwrap();
        Self { program, site, shm, temp_dir }
    }

    fn in_shell(self) -> (Ending, String) {
        let text = format!("exec > >(cat > printed) 2>&1; {}", Self::COMMAND);
        let mut shell = self.site.program(Path::new("bash"), &["-c", &text]);
        let status = shell.env("TMPDIR", &self.temp_dir).status().unwrap();
        wait_until("what it left running", || {
            self.program.leaves_daemon || self.site.processes().is_empty()
        });
        let log = self.site.read("printed") + &read_all(&self.temp_dir);
        let status = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap();
        (ending(self.program, status, &self.site, &self.shm, &log), log)
    }

    fn under_run(self) -> (Ending, String) {
        let args = ["run", "--json", "--retries", "0", "--log-dir", "logs", "--", Self::COMMAND];
        let run = self.site.command(&args).env("TMPDIR", &self.temp_dir).output();
        let frame = Finished::from(run.unwrap()).json();
        let number = |key: &str| i32::try_from(frame[key].as_i64().unwrap()).unwrap();
        let status = as_in_shell((number("exit_status"), number("exit_signal")));
        let log = read_all(&self.site.path("logs"));
        (ending(self.program, status, &self.site, &self.shm, &log), log)
    }

    fn under_serve(self) -> (Ending, String) {
        let etc = fs::read_dir("/etc").unwrap().flatten().map(|entry| entry.file_name());
        let mounts: Vec<_> = etc
            .filter(|name| SETTINGS.iter().any(|start| name.to_string_lossy().starts_with(start)))
            .map(|name| format!("--container-mounts=/etc/{}:ro", name.display()))
            .collect();
        let flags: Vec<_> = mounts.iter().map(String::as_str).collect();
        let rig = Rig::started_by(self.site, &flags, |site, args| {
            let mut agent = site.command(args);
            agent.env("TMPDIR", &self.temp_dir);
            agent
        });
        let frame = rig.launch(Self::COMMAND);
        let status = as_in_shell(exit(&rig.done(&frame)));
        let log = rig.log(&frame);
        (ending(self.program, status, &rig.site, &self.shm, &log), log)
    }
}

fn as_in_shell((status, signal): (i32, i32)) -> i32 {
    if (status, signal.signum()) == (1, 1) { 128 + signal } else { status }
}

fn ending(program: &Program<'_>, status: i32, site: &Site, shm: &TempDir, log: &str) -> Ending {
    let mut files = BTreeMap::new();
    for (place, folder) in [(".", &*site.path("out")), ("$SHM", shm.path())] {
        for file in fs::read_dir(folder).unwrap().flatten() {
            let sum = Finished::from(Command::new("sha256sum").arg(file.path()).output().unwrap());
            files.insert(format!("{place}/{}", file.file_name().display()), sum.out[..64].into());
        }
    }
    // Only after a timestamp or at a line's start, since a log's footer quotes commands.
    let lines = log.lines().map(|line| line.trim_start_matches(|c: char| !c.is_alphabetic()));
    let said = lines.filter_map(|line| Some(line.strip_prefix("said: ")?.trim().into()));
    Ending { status, files, said: said.collect(), has_report: log.contains(program.reports) }
}

/// The text of the plain files in `folder`.
fn read_all(folder: &Path) -> String {
    let files = fs::read_dir(folder).unwrap().flatten().filter(|file| file.path().is_file());
    files.filter_map(|file| fs::read_to_string(file.path()).ok()).collect()
}

/// An Xvfb on a high display, as a site runs one for all its frames.
struct Display {
    name: String,
    server: std::process::Child,
    _site: Site,
}

impl Display {
    fn start() -> Self {
        let (site, name) = (Site::new(Setup::best()), format!(":{}", fastrand::u32(1000..9000)));
        let flags = "-displayfd 1 -noreset -retro -nolisten tcp -screen 0 64x64x24";
        let server = site.outsider(&format!("exec Xvfb {name} {flags} > ready"));
        wait_until("Xvfb", || !site.read("ready").is_empty());
        Self { name, server, _site: site }
    }
}

impl Drop for Display {
    /// Gently, so that it removes its socket.
    fn drop(&mut self) {
        Process::signal_pid(self.server.id(), Signal::SIGTERM);
        self.server.wait().unwrap();
    }
}

//! `framewarden run`: the stub and an agent in one process.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use framewarden_supervisor::{Account, Bytes, Lane, other_state_dirs};

use super::{executor, progress::Progress, runs};
use crate::{
    api,
    config::{Containment, RunAs, Settings, SharedMemory, containers, values},
    net::{Address, Listener, Tls},
    platform, runtime,
    serve::Server,
    stub::{Job, JobArgs, Options, Stub},
    text,
    units::Cores,
};

/// What makes a command behave as it does in the caller's shell, and nothing that is private.
const CLEAN_VARIABLES: [&str; 5] = ["PATH", "HOME", "TZ", "LANG", "LC_ALL"];
/// How long frames get to end after a signal, beyond their grace.
const KILL_WAIT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub(super) struct Args {
    /// A job file; flags override its keys
    #[arg(value_name = "JOB.toml")]
    pub(super) file: Option<PathBuf>,

    /// Run only the frames that have not yet passed with this command
    #[arg(long)]
    resume: bool,

    /// Print one line of JSON for each attempt
    #[arg(long)]
    json: bool,

    #[command(flatten, next_help_heading = "Job")]
    pub(super) job: JobArgs,

    #[command(flatten, next_help_heading = "This host")]
    host: HostArgs,
}

#[derive(clap::Args)]
struct HostArgs {
    /// Cores for all frames together [default: the physical cores]
    #[arg(long, value_name = "N")]
    host_cores: Option<Cores>,

    /// GPUs for all frames together [default: all that NVML shows]
    #[arg(long, value_name = "N")]
    host_gpus: Option<u32>,

    /// Memory for all frames together [default: the machine's, or its cgroup's limit]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    host_memory: Option<Bytes>,

    /// What holds a frame's processes together
    #[arg(long, value_name = "KIND", value_enum, default_value_t, ignore_case = true)]
    #[arg(env = "FRAMEWARDEN_CONTAINMENT")]
    containment: Containment,

    /// Time between SIGTERM and SIGKILL, except for memory kills
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = values::duration)]
    kill_grace: Duration,

    /// Give frames only PATH, HOME, TZ, LANG and LC_ALL of your variables
    #[arg(long)]
    clean_env: bool,

    /// What an image sees besides the job's directory: PATH[:TARGET][:ro], or as for Docker's --mount
    #[arg(long, value_parser = containers::mount)]
    mount: Vec<String>,

    /// Docker's or Podman's command [default: podman if it is installed, or else docker]
    #[arg(long, value_name = "PROGRAM", env = "FRAMEWARDEN_CONTAINER_RUNTIME")]
    container_runtime: Option<PathBuf>,
}

pub(super) fn main(args: Args) -> Result<u8> {
    let _log = super::start_logging(tracing::Level::ERROR)?;
    runtime::exit_on_panic();
    let job = args.job.into_job(args.file.as_deref(), args.resume)?;
    check(&job)?;
    let mut progress = Progress::of_new_job(&job, args.json)?;
    progress.name_no_hosts();
    let mut state = runs::StateDir::new()?;

    let mut kept = None;
    let followed = super::block_on(async {
        let mut stop = executor::catch_stop()?;
        let mut first_signal = platform::StopSignals::catch()?;
        runs::clean_up_killed().await;
        if args.resume {
            state.inherit(&job);
        }
        let any_port = Address::from(SocketAddr::from((Ipv4Addr::LOCALHOST, 0)));
        let listener = Listener::bind(&any_port, &Tls::default()).await?;
        let mut settings = args.host.settings(state.path(), &job)?;
        settings.listen = Some(any_port);
        settings.scheduler = vec![listener.local_addr()?.into()];

        let server = Server::start(settings).await?;
        state
            .announce([server.address, listener.local_addr()?], &job, &api::host_of(&server.agent))
            .context("cannot note the agent's address")?;
        state.make_room();
        let agent = kept.insert(server.agent.clone());
        let containment = agent.supervisor.containment();
        progress.note(format!("Running {}; containment: {containment}.", job.name));
        #[cfg(unix)]
        tokio::spawn(super::suspend::pause_on_ctrl_z(agent.clone())?);
        tokio::spawn(progress.warn_later(neighbours(state.path().into())));
        let options = Options { dialer: server.dialer(), epoch: 1, agents: 1, ..<_>::default() };
        tokio::spawn(server.run(std::future::pending::<()>()));
        let stub = Stub::start(listener, options)?;
        let overdue = async {
            first_signal.next().await;
            tokio::time::sleep(args.host.kill_grace.saturating_add(KILL_WAIT)).await;
        };
        tokio::select! {
            followed = super::stub::run_job(stub, job, &mut progress, &mut stop) => return followed,
            () = overdue => {}
        }
        progress.note(
            "Some frames have not ended, as when a disk hangs. Their keepers go on killing them."
                .into(),
        );
        Ok(stop.exit_code())
    });
    // The agent can put its cgroup back as it was only after the keepers have left.
    kept.iter().for_each(|agent| agent.supervisor.stop_fork_server());
    platform::children::wait_for_keepers();
    drop((kept, state));
    progress.finish(followed)
}

/// A warning, if other agents have frames on the cores of the one with this state directory.
async fn neighbours(own: PathBuf) -> Option<String> {
    static PROCESSES: Lane = Lane::new(1);
    let others = PROCESSES.run(move || other_state_dirs(&own)).await;
    Some(format!(
        "this run shares its cores and memory with {} of another agent or run ({}), and books \
         them as if it were alone; --host-cores and --host-memory make it take less",
        text::count(others.values().sum(), "frame"),
        others.keys().next()?.display(),
    ))
}

impl HostArgs {
    fn settings(&self, state_dir: &Path, job: &Job) -> Result<Settings> {
        let mut settings = Settings {
            state_dir: Some(state_dir.into()),
            cores: self.host_cores,
            gpus: self.host_gpus,
            memory: self.host_memory,
            containment: self.containment,
            run_as: RunAs::Agent,
            report_interval: Duration::from_millis(500),
            kill_on_parent_exit: true,
            is_state_dir_new: true,
            tls: Tls::default(),
            ..Settings::defaults()?
        };
        // There is no other host to take the frames, and their failures should show at once.
        settings.health.hold_after_failed_launches = 0;
        settings.isolation.shared_memory = SharedMemory::Shell;
        let frames = &mut settings.frames;
        frames.kill_grace = self.kill_grace;
        frames.pass_env = CLEAN_VARIABLES.map(String::from).into();
        // The caller's variables name the host's files, which an image does not have.
        if !self.clean_env && job.image.is_none() {
            frames.pass_env.extend(["*", "SHELL"].map(String::from));
        }
        frames.log_umask = 0o022;
        frames.failed_launch_delay = Duration::ZERO;
        if let Some(image) = &job.image {
            frames.pass_env.retain(|name| name != "PATH");
            frames.scratch_dir = Some(job.directory.clone().into());
            settings.containers.allow_images = vec![image.clone()];
            settings.containers.container_mounts.clone_from(&self.mount);
            settings.containers.container_runtime.clone_from(&self.container_runtime);
        }
        Ok(settings)
    }
}

/// One error now, in place of the same error for every frame.
fn check(job: &Job) -> Result<()> {
    let own = Account::current().name;
    let directory = &job.directory;
    let logs = &job.log_dir;
    ensure!(
        job.is_own(),
        "`run` runs frames as {own}, and the job names user {}; remove `user`",
        job.user
    );
    ensure!(
        Path::new(directory).is_dir(),
        "{directory} is not a directory; choose another with --directory"
    );
    let usable = fs::create_dir_all(logs).and_then(|()| tempfile::tempfile_in(logs));
    usable
        .map(drop)
        .with_context(|| format!("cannot write logs in {logs} (choose another --log-dir)"))
}

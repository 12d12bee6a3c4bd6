//! `framewarden service switch` and `switch-back`: handing a host over between RQD and the agent.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use framewarden_proto::{
    rqd::{rqd_interface_client::RqdInterfaceClient, *},
    v1::{GetHostRequest, agent_client::AgentClient},
};
use tonic::Status;

use super::{
    files::File,
    rqd_unit::RqdUnit,
    systemctl::{AGENT_UNIT, FRAMES_UNIT, enable_and_restart_agent, property, systemctl},
};
use crate::{
    config::AGENT_PORT,
    net::{self, Address, Channel, Dialer},
    platform::installed_config,
    service::Reply,
    text,
};

const DROP_IN: &str = "/etc/systemd/system/framewarden.service.d/from-rqd.conf";
const POLL_INTERVAL: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    unit: Unit,

    /// RQD's config [default: the one that the running RQD reads]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Whose account runs frames, where RQD's config runs them all as root
    #[arg(long, value_name = "WHO", value_parser = ["job", "agent"])]
    run_as: Option<String>,

    /// A network or address that launches frames besides Cuebot, such as OpenCue's Rust scheduler
    #[arg(long, value_name = "NETWORK")]
    allow: Vec<String>,
}

#[derive(clap::Args)]
pub(crate) struct Unit {
    /// RQD's systemd unit [default: opencue-rqd.service or openrqd.service]
    #[arg(long, value_name = "NAME")]
    unit: Option<String>,
}

pub(super) fn from_rqd(Args { unit, config, run_as, allow }: Args) -> Result<Reply> {
    let rqd = RqdUnit::find(unit.unit)?;
    ensure!(
        property(AGENT_UNIT, "LoadState")? == "loaded",
        "{AGENT_UNIT} is not installed; install the package, or run `framewarden service install`"
    );
    ensure!(rqd.is_active()?, "{} is not running, so there is nothing to take over", rqd.name);
    let scratch = tempfile::tempdir().context("cannot make a temporary directory")?;
    let source = config.map_or_else(|| or_empty(rqd.config()?, scratch.path()), Ok)?;
    let (variables, flags) = (rqd.variables()?, rqd.flags()?);
    let on_rqds_config = |words: &[&str]| -> Result<Command> {
        let mut command = this_program(words, &source)?;
        command.envs(variables.clone()).args(&flags);
        command.args(run_as.iter().flat_map(|who| ["--run-as", who]));
        command.args(allow.iter().flat_map(|network| ["--allow", network]));
        Ok(command)
    };
    let has_passed =
        on_rqds_config(&["doctor"])?.status().context("cannot run `doctor`")?.success();
    ensure!(has_passed, "the host failed its check, and nothing was changed");
    let settings = output(on_rqds_config(&["config", "show"])?)?;
    let environment = rqd.environment_lines()?;

    wait_until_idle(&rqd.name, &settings)?;
    systemctl(&["disable", "--now", "--", &rqd.name])?;
    if let Err(error) = start_agent(&settings, &environment) {
        start_rqd(&rqd)?;
        bail!("{error:#}; {} has the host again", rqd.name);
    }
    Ok(Reply::done(format!(
        "{AGENT_UNIT} has the host, with the settings of {} in {}. `framewarden service \
         switch-back` undoes this.",
        rqd.name,
        installed_config().display()
    )))
}

/// An RQD whose config does not exist runs on its variables and defaults, as with an empty one.
fn or_empty(config: PathBuf, scratch: &Path) -> Result<PathBuf> {
    let is_missing = config.try_exists().is_ok_and(|exists| !exists);
    // A relative path is missing only from here.
    if !is_missing || config.is_relative() {
        return Ok(config);
    }
    eprintln!("{} does not exist, so RQD's variables and defaults are taken", config.display());
    // Only its name can tell whose an empty file is.
    let is_yaml = config.extension().is_some_and(|end| end == "yaml" || end == "yml");
    let empty = scratch.join(if is_yaml { "rqd.yaml" } else { "rqd.conf" });
    fs::write(&empty, "").with_context(|| format!("cannot write {}", empty.display()))?;
    Ok(empty)
}

pub(super) fn to_rqd(unit: Unit) -> Result<Reply> {
    let rqd = RqdUnit::find(unit.unit)?;
    if !rqd.is_active()? && property(FRAMES_UNIT, "ActiveState")? == "active" {
        // Only an agent can say whether frames are left.
        systemctl(&["start", AGENT_UNIT])?;
        let settings = output(this_program(&["config", "show"], &installed_config())?)?;
        wait_until_idle(AGENT_UNIT, &settings)?;
    }
    start_rqd(&rqd)?;
    Ok(Reply::done(format!("{} has the host, and {AGENT_UNIT} is disabled.", rqd.name)))
}

fn start_agent(settings: &str, environment: &str) -> Result<()> {
    let config = installed_config();
    let backup = config.with_added_extension("before-switch");
    if config.exists() {
        fs::rename(&config, &backup)
            .with_context(|| format!("cannot write {}", backup.display()))?;
    }
    File::new(config, settings).write_under(Path::new("/"))?;
    File::new(DROP_IN, format!("[Service]\n{environment}")).write_under(Path::new("/"))?;
    enable_and_restart_agent()
}

fn start_rqd(rqd: &RqdUnit) -> Result<()> {
    systemctl(&["disable", AGENT_UNIT])?;
    systemctl(&["stop", AGENT_UNIT, FRAMES_UNIT])?;
    systemctl(&["enable", "--now", "--", &rqd.name]).map(drop)
}

fn this_program(words: &[&str], config: &Path) -> Result<Command> {
    let mut command = Command::new(env::current_exe().context("cannot find this program")?);
    command.args(words).arg("--config").arg(config).stdin(Stdio::null());
    Ok(command)
}

fn output(mut command: Command) -> Result<String> {
    let output = command.output().context("cannot run this program again")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

/// Locks the cores of the RQD or the agent that has these settings, and waits for its frames.
/// Such a lock ends with its process. Ctrl-C takes it back.
fn wait_until_idle(unit: &str, settings: &str) -> Result<()> {
    let settings = toml::de::DeTable::parse(settings)?.into_inner();
    let listen = settings.get("listen").and_then(|value| value.get_ref().as_str());
    let listen = listen.unwrap_or("127.0.0.1");
    let address = Address::parser(AGENT_PORT)(listen).map_err(|why| anyhow!("{listen}: {why}"))?;
    let wait = async {
        let listening = address.resolve().await?.first().copied().context("it has no address")?;
        let channel = Dialer::default().channel(&net::from_this_host(listening).into())?;
        let waited = tokio::select! {
            idle = count_down(unit, channel.clone()) => idle.map_err(|why| anyhow!(net::describe(&why))),
            _ = tokio::signal::ctrl_c() => Err(anyhow!("interrupted")),
        };
        if waited.is_err() {
            let mut rqd = RqdInterfaceClient::new(channel);
            let _ = net::within(net::DEADLINE, rqd.unlock_all(RqdStaticUnlockAllRequest {})).await;
        }
        waited
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(wait).with_context(|| format!("{unit} on {listen} keeps the host"))
}

async fn count_down(unit: &str, channel: Channel) -> Result<(), Status> {
    let mut last_count = 0;
    loop {
        let count = net::within(net::DEADLINE, lock_and_count(channel.clone())).await?;
        if count == 0 {
            return Ok(());
        }
        if count != last_count {
            eprintln!("{unit} takes no more frames; waiting for {}", text::count(count, "frame"));
            last_count = count;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// It locks each time, since a wrangler may unlock the host meanwhile.
async fn lock_and_count(channel: Channel) -> Result<usize, Status> {
    let mut rqd = RqdInterfaceClient::new(channel.clone());
    rqd.lock_all(RqdStaticLockAllRequest {}).await?;
    let report = rqd.report_status(RqdStaticReportStatusRequest {}).await?.into_inner().host_report;
    // An RQD does not have this call, and lists a frame until it has reported it.
    let host = AgentClient::new(channel).get_host(GetHostRequest {}).await.ok();
    let unreported =
        host.and_then(|host| host.into_inner().host).map_or(0, |h| h.undelivered_reports);
    Ok(report.map_or(0, |report| report.frames.len()) + unreported as usize)
}

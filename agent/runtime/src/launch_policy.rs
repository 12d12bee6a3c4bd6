//! What this host makes of a launch request: its account, prolog, limits, log and environment.

use std::{collections::BTreeMap, net::SocketAddr, path::Path};

use framewarden_supervisor::{
    Bytes, ImageGpus, Limits, Prolog, RunAs, Spec, host::topology::Topology,
};

use crate::{
    config::{self, HardLimit, Settings},
    environment, image_policy,
    model::{
        AGENT_VARIABLE, Assigned, Assignment, Command, Gpu, InvalidRequest, Launch, LaunchRequest,
        TOKEN_VARIABLE, Table, memory::claim,
    },
    platform::{self, shell},
    units::Cores,
};

/// How much of a command is kept in memory, for display.
const MAX_COMMAND_SHOWN: usize = 1024;

/// All that the policy depends on. It does no I/O.
pub(crate) struct Policy<'a> {
    pub(crate) settings: &'a Settings,
    pub(crate) table: &'a Table,
    pub(crate) topology: &'a Topology,
    /// How many processes and threads the host may have.
    pub(crate) task_limit: Option<u32>,
    /// What the kernel's OOM killer measures processes against.
    pub(crate) oom_total: Bytes,
    pub(crate) host_name: String,
    pub(crate) scratch_dir: &'a Path,
    /// Where a frame reaches its agent.
    pub(crate) agent_address: SocketAddr,
}

impl Policy<'_> {
    /// Gives what the agent keeps of the launch, and what the supervisor is to run.
    pub(crate) fn plan(
        &self,
        request: LaunchRequest,
        sequence: u64,
    ) -> Result<(Launch, Spec), InvalidRequest> {
        let mut launch = self.launch(request.clone(), sequence);
        launch.image = self.settings.containers.choose(&request.os, request.image.as_deref())?;
        let requested = request.environment.clone();
        let command = request.command.clone();
        let mut spec = self.spec(request, &launch);
        // After the environment, to which this may add.
        match command {
            Command::Text(text) => set_text(&mut spec, text),
            Command::Words(words) => launch.is_run_directly = shell::set_words(&mut spec, words),
        }
        launch.requested_variables = requested.names_unchanged_in(&spec.env);
        self.set_assigned_variables(&mut spec.env, &requested.assigned, &launch.assignment);
        Ok((launch, spec))
    }

    fn launch(&self, request: LaunchRequest, sequence: u64) -> Launch {
        let Settings { frames, protection, .. } = self.settings;
        Launch {
            sequence,
            assignment: self.assign(&request),
            enforced_limit: claim::enforced_limit(
                &request,
                self.settings.hard_limit == HardLimit::Enforce,
            ),
            key: request.key,
            job_id: request.job_id,
            job_name: request.job_name,
            layer_id: request.layer_id,
            frame_name: request.frame_name,
            user_name: request.user_name,
            show: request.show,
            shot: request.shot,
            command: request.command.excerpt(MAX_COMMAND_SHOWN),
            layer_name: request.layer_name,
            labels: request.labels,
            reporting: request.reporting,
            is_run_directly: false,
            image: None,
            progress_patterns: frames.progress_patterns.clone(),
            log_path: request.log_path,
            loki_url: request.loki_url,
            cores: request.cores,
            gpus: request.gpus,
            reserved_memory: request.reserved_memory,
            soft_limit: request.soft_limit,
            hard_limit: request.hard_limit,
            ignore_nimby: request.ignore_nimby,
            token: uuid::Uuid::new_v4().simple().to_string(),
            host_name: self.host_name.clone(),
            memory_exit: frames.memory_exit.into(),
            free_retry_within_reservation: protection.free_retry_within_reservation,
            exit_rules: frames.exit_rules.clone(),
            loki_tenant: frames.loki_tenant.clone(),
            requested_variables: <_>::default(),
        }
    }

    fn spec(&self, request: LaunchRequest, launch: &Launch) -> Spec {
        let Settings { frames, hooks, .. } = self.settings;
        let image = launch.image.as_ref().and_then(|name| {
            let gpus = self.gpus_in_image(&launch.assignment);
            image_policy::image(name, &self.settings.containers, self.scratch_dir, gpus)
        });
        let shell = image.as_ref().map_or(&frames.shell, |image| &image.shell);
        let mut spec = Spec::new(shell, &launch.log_path);
        spec.prolog = hooks
            .prolog
            .clone()
            .map(|text| Prolog::new(shell, shell::args(shell, text), hooks.prolog_timeout));
        spec.image = image;
        spec.directory = request.directory.unwrap_or_else(|| self.scratch_dir.into());
        if self.settings.run_as == config::RunAs::Job {
            let name = launch.user_name.clone();
            spec.run_as =
                RunAs::User { name, fallback: frames.fallback_user.clone(), gid: frames.gid };
        }
        spec.drops_elevation = platform::frames_drop_elevation();

        let has_private_tmp = self.settings.isolation.private_tmp;
        environment::set(&mut spec, request.environment, frames, launch, has_private_tmp);
        spec.env.insert(AGENT_VARIABLE.into(), self.agent_address.to_string());
        spec.env.insert(TOKEN_VARIABLE.into(), launch.token.clone());
        spec.env.extend(self.settings.tls.towards_self().anonymous().variables());
        set_cuda_variables(&mut spec, &launch.assignment, &self.table.gpus);

        spec.log.timestamps = frames.timestamps;
        spec.log.old_logs = frames.old_logs;
        spec.log.open_timeout = hooks.prolog_timeout;
        spec.log.limit = lowest(frames.log_limit, request.log_limit);
        spec.log.silence_timeout = request.log_timeout;
        spec.log.tail_lines = if frames.exit_rules.is_empty() { 0 } else { frames.exit_rule_lines };
        spec.log.umask = frames.log_umask;

        spec.umask = frames.umask;
        spec.limits = self.limits(launch);
        spec.limits.tasks = lowest(spec.limits.tasks, request.max_tasks);
        spec.timeout = request.timeout;
        spec.shared_memory = self.settings.isolation.shared_memory.into();
        spec.shared_daemons.clone_from(&self.settings.isolation.shared_daemons);
        spec.leftover_timeout = self.settings.isolation.leftover_timeout;
        spec.grace = frames.kill_grace;
        spec.hung_after = self.settings.protection.hung_after;
        spec.kill_on_parent_exit = self.settings.kill_on_parent_exit;
        spec
    }

    fn limits(&self, launch: &Launch) -> Limits {
        let Settings { isolation, protection, workstation, .. } = self.settings;
        let mut limits = Limits::default();
        limits.memory = launch.enforced_limit;
        limits.oom_claim =
            protection.pressure.kills().then(|| claim::on_kernel(launch, self.oom_total));
        limits.cpus = [launch.assignment.cpus(), launch.assignment.group.clone()].concat();
        limits.cpu_share = isolation.cpu_shares.then_some(launch.cores.hundredths().unsigned_abs());
        limits.low_priority = workstation.desktop;
        let (neighbours, all_cores) = (self.table.live().count(), self.table.ledger.total().cores);
        let share = |tasks| share_of_tasks(tasks, launch.cores, all_cores, neighbours);
        limits.tasks = isolation.max_tasks.of(self.task_limit.map(share));
        limits.allows_breakaway = isolation.breakaway;
        limits.per_process = self.settings.frames.ulimit.iter().copied().collect();
        limits.gpus = self.device_numbers(&launch.assignment).filter(|_| isolation.confine_gpus);
        limits
    }

    fn set_assigned_variables(
        &self,
        env: &mut BTreeMap<String, String>,
        wanted: &BTreeMap<String, Assigned>,
        assignment: &Assignment,
    ) {
        let has_smt = self.topology.threads_per_core() > 1.0;
        for (name, assigned) in wanted {
            if let Some(value) =
                assigned.value(assignment, env.get(name).map(String::as_str), has_smt)
            {
                env.insert(name.clone(), value);
            }
        }
    }

    /// As outside an image, a frame can open the others' devices unless the site confines it.
    fn gpus_in_image(&self, assignment: &Assignment) -> ImageGpus {
        match gpu_uuids(assignment, &self.table.gpus) {
            Some(own) if own.is_empty() || self.settings.isolation.confine_gpus => {
                ImageGpus::Only(own)
            }
            Some(_) => ImageGpus::All,
            None => ImageGpus::Only(gpu_indices(assignment)),
        }
    }

    /// `None` for a frame without GPUs, or if the driver does not say which device one of them is.
    fn device_numbers(&self, assignment: &Assignment) -> Option<Vec<u32>> {
        let minor = |index: &u32| self.table.gpus.iter().find(|gpu| gpu.index == *index)?.minor;
        let numbers: Option<Vec<_>> = assignment.distinct_gpus().iter().map(minor).collect();
        numbers.filter(|numbers| !numbers.is_empty())
    }

    /// A frame that cannot have whole physical cores is not pinned.
    fn assign(&self, request: &LaunchRequest) -> Assignment {
        let gpus = self.table.choose_gpus(request.gpus);
        let is_pinned = self.settings.frames.pin && request.wants_pinning;
        let cores = request.cores.as_whole().filter(|_| is_pinned).and_then(|count| {
            let taken = self.table.pinned_cpus();
            self.topology.choose(count, |cpu| taken.contains(&cpu))
        });
        if let Some(cores) = cores {
            return Assignment { cores, group: Vec::new(), gpus };
        }
        let group =
            self.topology.choose_group(request.cores.as_f64(), || self.table.placed_cores());
        Assignment { cores: Vec::new(), group, gpus }
    }
}

/// How many of the host's `tasks` a frame may have. A fork storm takes them faster than anything can
/// react, so these shares must leave room even if ten frames use theirs up.
///
/// Half goes to a frame that starts alone, of which there is never more than one. The others divide
/// a fifth by their cores, and small ones get more than that while there are few of them.
fn share_of_tasks(tasks: u32, cores: Cores, all_cores: Cores, neighbours: usize) -> u32 {
    if neighbours == 0 {
        return tasks / 2;
    }
    let [cores, all_cores] = [cores, all_cores].map(|it| u64::from(it.hundredths().unsigned_abs()));
    let fifth = u64::from(tasks / 5);
    let by_cores = fifth * cores / all_cores.max(cores).max(1);
    let least = fifth / (neighbours as u64 + 3).min(16);
    by_cores.max(least).max(1).try_into().unwrap_or(u32::MAX)
}

fn lowest<T: Ord>(limit: Option<T>, other: Option<T>) -> Option<T> {
    limit.into_iter().chain(other).min()
}

/// Shell text goes to the shell in `spec.program`; a script goes to its own interpreter.
fn set_text(spec: &mut Spec, command: String) {
    let shebang = command.strip_prefix("#!").and_then(|rest| rest.lines().next()).map(str::trim);
    let Some(line) = shebang.filter(|line| !line.is_empty()) else {
        return shell::set_text(spec, command);
    };
    // As the kernel reads a shebang: the interpreter, and at most one argument.
    let (interpreter, argument) = line.split_once([' ', '\t']).unwrap_or((line, ""));
    spec.program = interpreter.into();
    if !argument.is_empty() {
        spec.args.push(argument.trim().into());
    }
    spec.script = Some(command);
}

/// Overrides what the request said, since only this host knows which GPUs are free.
fn set_cuda_variables(spec: &mut Spec, assignment: &Assignment, gpus: &[Gpu]) {
    if assignment.gpus.is_empty() {
        return;
    }
    spec.env.insert("FRAMEWARDEN_GPU_INDICES".into(), gpu_indices(assignment).join(","));
    // CUDA numbers the fastest device first, so its indices are not NVML's. UUIDs are the same.
    let devices = match gpu_uuids(assignment, gpus) {
        Some(uuids) => uuids,
        // A container has only the frame's own, and numbers them anew.
        None if spec.image.is_some() => return,
        None => {
            spec.env.insert("CUDA_DEVICE_ORDER".into(), "PCI_BUS_ID".into());
            gpu_indices(assignment)
        }
    };
    spec.env.insert("CUDA_VISIBLE_DEVICES".into(), devices.join(","));
}

/// `None` without a driver.
fn gpu_uuids(assignment: &Assignment, gpus: &[Gpu]) -> Option<Vec<String>> {
    let uuid = |index: &u32| Some(gpus.iter().find(|gpu| gpu.index == *index)?.uuid.clone());
    assignment.distinct_gpus().iter().map(uuid).collect()
}

fn gpu_indices(assignment: &Assignment) -> Vec<String> {
    assignment.distinct_gpus().iter().map(u32::to_string).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fakes;

    fn plan(settings: &Settings, request: LaunchRequest) -> (Launch, Spec) {
        let table = fakes::table();
        let policy = Policy {
            settings,
            table: &table.read(),
            topology: &Topology::read(None),
            task_limit: None,
            oom_total: Bytes(1000),
            host_name: "host".into(),
            scratch_dir: Path::new("scratch"),
            agent_address: ([127, 0, 0, 1], 8444).into(),
        };
        policy.plan(request, 1).unwrap()
    }

    #[test]
    fn a_hard_limit_is_enforced_if_either_side_asks_and_is_never_below_the_reservation() {
        let limit = |host, enforce_hard_limit, reserved| {
            let settings = Settings { hard_limit: host, ..Settings::defaults().unwrap() };
            let request = LaunchRequest {
                hard_limit: Some(Bytes(200)),
                reserved_memory: Some(Bytes(reserved)),
                enforce_hard_limit,
                ..LaunchRequest::default()
            };
            plan(&settings, request).1.limits.memory
        };
        assert_eq!(limit(HardLimit::UnderPressure, false, 100), None);
        assert_eq!(limit(HardLimit::UnderPressure, true, 100), Some(Bytes(200)));
        assert_eq!(limit(HardLimit::Enforce, false, 300), Some(Bytes(300)));
    }

    #[test]
    fn settings_override_a_requests_defaults_and_its_overrides_override_them() {
        let mut settings = Settings::defaults().unwrap();
        let variables = |value: &str| ["A", "B", "PATH"].map(|name| (name.into(), value.into()));
        settings.frames.set_env = variables("of {user}").into();
        let mut request = LaunchRequest { user_name: "ana".into(), ..LaunchRequest::default() };
        request.environment.defaults = variables("default").into();
        request.environment.overrides = variables("job").into_iter().skip(1).collect();

        let env = plan(&settings, request.clone()).1.env;
        let path = |env: &BTreeMap<String, String>| {
            env.iter().find(|(name, _)| name.eq_ignore_ascii_case("PATH")).unwrap().1.clone()
        };
        assert_eq!([&env["A"], &env["B"], &path(&env)], ["of ana", "job", "job"]);

        request.environment.appends_path = true;
        let appended = if cfg!(windows) { "of ana;job" } else { "of ana:job" };
        assert_eq!(path(&plan(&settings, request).1.env), appended);
    }

    #[test]
    fn a_frames_share_of_the_tasks_goes_by_its_cores_and_its_neighbours() {
        let share = |(cores, neighbours)| {
            share_of_tasks(32_000, Cores::whole(cores), Cores::whole(64), neighbours)
        };
        assert_eq!(
            [(1, 0), (1, 1), (32, 1), (1, 63), (8, 56)].map(share),
            [16_000, 1600, 3200, 400, 800]
        );
    }

    #[test]
    fn a_shebang_names_the_interpreter_and_one_argument() {
        let mut spec = Spec::new("/bin/sh", "log");
        set_text(&mut spec, "#! /usr/bin/env -S bash -e\r\ntrue".into());
        assert_eq!(spec.program, Path::new("/usr/bin/env"));
        assert_eq!(spec.args, ["-S bash -e"]);
        assert!(Launch::default().whole_command(&spec).ends_with("\ntrue"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn ten_fork_storms_leave_a_twentieth_of_the_tasks(
            tasks in 400..5_000_000_u32,
            booked in proptest::collection::vec(prop_oneof![Just(1), 1..500_usize], 1..=10),
        ) {
            let all = Cores::whole(booked.iter().sum());
            let share = |(before, cores): (usize, &usize)| share_of_tasks(tasks, Cores::whole(*cores), all, before);
            prop_assert!(booked.iter().enumerate().map(share).sum::<u32>() <= tasks - tasks / 20);
        }

        #[test]
        fn any_first_line_gives_a_program_and_loses_no_text(text in "(#!)?[ \t\r\n/aé]{0,12}") {
            let mut spec = Spec::new("/bin/sh", "log");
            set_text(&mut spec, text.clone());
            prop_assert!(!spec.program.as_os_str().is_empty());
            prop_assert_eq!(Launch::default().whole_command(&spec), text);
        }
    }
}

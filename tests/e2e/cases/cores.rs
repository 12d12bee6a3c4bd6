//! Counting cores and pinning frames: on this machine, and on made-up ones.

use std::{collections::BTreeSet, fs, process::Command};

use framewarden_proto::rqd::RunFrame;
use nix::{
    sched::{CpuSet, sched_getaffinity},
    unistd::Pid,
};
use tonic::Code;

use crate::rig::*;

crate::cases! {
    Once, Nothing:
        the_kernel_keeps_a_threadable_frame_to_its_core,
        a_frame_that_cannot_have_whole_cores_runs_unpinned,
        the_count_is_that_of_the_agents_affinity,
        the_stubs_threadable_jobs_are_pinned;
    Once, Root:
        every_core_of_a_hybrid_cpu_can_be_booked,
        a_frame_stays_in_one_node_where_it_fits,
        cores_survive_a_restart_and_return_on_release,
        frames_that_fail_to_start_give_their_cores_back,
        a_cpuset_and_a_quota_bound_the_count;
}

/// Writes a machine's `/sys`, for [`serve`]. Each core is its node and its CPUs.
fn made_up(setup: Setup, cores: &[(u32, Vec<u32>)], allowed: &str) -> Site {
    let site = Site::new(Setup { backend: Backend::ProcessGroup, ..setup });
    let write = |file: &str, numbers: BTreeSet<&u32>| {
        let path = site.path("sys/devices/system").join(file);
        let numbers: Vec<_> = numbers.iter().map(ToString::to_string).collect();
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, numbers.join(",") + "\n").unwrap();
    };
    write("cpu/online", cores.iter().flat_map(|(_, cpus)| cpus).collect());
    write("node/online", cores.iter().map(|(node, _)| node).collect());
    for (node, cpus) in cores {
        let local = cores.iter().filter(|(other, _)| other == node).flat_map(|(_, cpus)| cpus);
        write(&format!("node/node{node}/cpulist"), local.collect());
        for cpu in cpus {
            write(&format!("cpu/cpu{cpu}/topology/thread_siblings_list"), cpus.iter().collect());
        }
    }
    fs::write(site.path("status"), format!("Cpus_allowed_list:\t{allowed}\n")).unwrap();
    site
}

/// Two nodes of four cores, numbered as on a Xeon: CPUs 0 and 8 are one core.
fn two_sockets(setup: Setup, allowed: &str) -> Site {
    let cores: Vec<_> = (0..8).map(|core| (core / 4, vec![core, core + 8])).collect();
    made_up(setup, &cores, allowed)
}

/// An agent that counts its own cores, where the rig's is told how many to offer.
fn counting<'a>(args: &[&'a str]) -> Vec<&'a str> {
    let at = args.iter().position(|arg| *arg == "--cores").unwrap();
    [&args[..at], &args[at + 2..]].concat()
}

/// On a made-up machine. The rig has given it a mount namespace of its own.
fn serve(site: &Site, args: &[&str]) -> Command {
    let mounts = r#"mount --bind sys /sys && mount --bind status /proc/$$/status && exec "$@""#;
    site.wrapped(&["sh", "-c", mounts, "sh"], &counting(args))
}

fn offered(rig: &Rig) -> i32 {
    let host = rig.client.host().host.unwrap();
    host.num_procs * host.cores_per_proc
}

fn threadable(rig: &Rig, num_cores: i32) -> RunFrame {
    let mut frame =
        RunFrame { num_cores, ..rig.frame("echo $CUE_THREADS $CUE_HT; exec sleep 600") };
    let threads = (num_cores / 100).max(1).to_string();
    frame
        .environment
        .extend([("CUE_THREADABLE".into(), "1".into()), ("CUE_THREADS".into(), threads)]);
    frame
}

/// Leaves a frame running, and gives its CPUs.
fn book(rig: &Rig, num_cores: i32) -> (RunFrame, Vec<u32>) {
    let frame = rig.send(threadable(rig, num_cores));
    let cpus = rig.client.own_frame(&frame).cpus;
    (frame, cpus)
}

fn told(rig: &Rig, frame: &RunFrame) -> String {
    wait_for("its variables", || rig.output(frame).pop())
}

fn affinity(pid: u32) -> Vec<u32> {
    let set = sched_getaffinity(Pid::from_raw(pid.cast_signed())).unwrap();
    (0..).take(CpuSet::count()).filter(|cpu| set.is_set(*cpu as usize).unwrap()).collect()
}

fn affinity_of(rig: &Rig, frame: &RunFrame) -> Vec<u32> {
    affinity(wait_for("a pid", || Some(rig.client.own_frame(frame).pid).filter(|pid| *pid > 0)))
}

fn the_kernel_keeps_a_threadable_frame_to_its_core(setup: Setup) {
    let rig = Rig::started_by(Site::new(setup), &[], |site, args| site.command(&counting(args)));
    let mut taken = BTreeSet::new();
    for _ in 0..(offered(&rig) / 100).min(4) {
        let (frame, cpus) = book(&rig, 100);
        assert_eq!(affinity_of(&rig, &frame), cpus);
        assert_has(&told(&rig, &frame), &format!("{} ", cpus.len()));
        assert!(cpus.into_iter().all(|cpu| taken.insert(cpu)));
    }
    assert!(!taken.is_empty());
}

fn a_frame_that_cannot_have_whole_cores_runs_unpinned(setup: Setup) {
    let is_unpinned = |rig: &Rig, frame: RunFrame| {
        let frame = rig.send(frame);
        assert_eq!(rig.client.own_frame(&frame).cpus, [0; 0]);
        assert_eq!(affinity_of(rig, &frame), affinity(rig.agent.pid()));
        assert!(!told(rig, &frame).contains(' '), "CUE_HT is set");
    };
    let rig = Rig::start(setup, &["--cores", "9000"]);
    for num_cores in [50, 150, 800_000] {
        is_unpinned(&rig, threadable(&rig, num_cores));
    }
    let mut single = threadable(&rig, 100);
    single.environment.insert("CUE_THREADABLE".into(), "0".into());
    is_unpinned(&rig, single);

    let rig = Rig::start(setup, &["--pin", "false"]);
    is_unpinned(&rig, threadable(&rig, 100));
}

fn the_count_is_that_of_the_agents_affinity(setup: Setup) {
    let last = affinity(0).pop().unwrap();
    let rig = Rig::started_by(Site::new(setup), &[], |site, args| {
        site.wrapped(&["taskset", "--cpu-list", &last.to_string()], &counting(args))
    });
    let (frame, cpus) = book(&rig, 100);
    assert_eq!((offered(&rig), cpus, &*told(&rig, &frame)), (100, vec![last], "1 False"));
}

fn the_stubs_threadable_jobs_are_pinned(setup: Setup) {
    let site = Site::new(setup);
    let run = |flags: &[&str]| {
        let job = ["--", "echo $CUE_THREADABLE ${CUE_HT:+pinned} > told"];
        assert_eq!(site.output(&[&["run"], flags, &job].concat()).code, Some(0));
        site.read("told")
    };
    fs::write(site.path("job.toml"), "threadable = true").unwrap();
    assert_eq!(
        [run(&["--threadable"]), run(&[]), run(&["job.toml"])],
        ["1 pinned\n", "0\n", "1 pinned\n"]
    );
}

fn every_core_of_a_hybrid_cpu_can_be_booked(setup: Setup) {
    let fast = (0..8).map(|core| (0, vec![2 * core, 2 * core + 1]));
    let cores: Vec<_> = fast.chain((16..24).map(|cpu| (0, vec![cpu]))).collect();
    let rig = Rig::started_by(made_up(setup, &cores, "0-63"), &[], serve);
    assert_eq!(offered(&rig), 1600);

    let booked = [100, 600, 200, 400, 300].map(|num_cores| book(&rig, num_cores));
    let told = booked.each_ref().map(|(frame, _)| told(&rig, frame));
    assert_eq!(told, ["2 True", "12 True", "3 True", "4 True", "3 True"]);
    assert_eq!(booked.map(|(_, cpus)| cpus).concat(), Vec::from_iter(0..24));
    assert_eq!(rig.client.launch(&threadable(&rig, 100)).unwrap_err().code(), Code::Aborted);
}

fn a_frame_stays_in_one_node_where_it_fits(setup: Setup) {
    let rig = Rig::started_by(two_sockets(setup, "0-15"), &[], serve);
    assert_eq!(offered(&rig), 800);
    assert_eq!(book(&rig, 200).1, [0, 1, 8, 9]);
    assert_eq!(book(&rig, 300).1, [4, 5, 6, 12, 13, 14]);
    assert_eq!(book(&rig, 300).1, [2, 3, 7, 10, 11, 15]);
}

fn cores_survive_a_restart_and_return_on_release(setup: Setup) {
    let mut rig = Rig::started_by(two_sockets(setup, "0-15"), &[], serve);
    let (first, cpus) = book(&rig, 400);
    assert_eq!(rig.cli(&["release", &first.frame_id, "--cores", "1"]).code, Some(0));
    rig.crash();
    rig.agent.start_as(serve(&rig.site, &rig.agent.args()));
    rig.client = rig.agent.client();

    assert_eq!(rig.client.own_frame(&first).cpus, cpus);
    assert_eq!(book(&rig, 100).1, [3, 11]);
    assert_eq!(book(&rig, 300).1, [4, 5, 6, 12, 13, 14]);
    rig.killed(&first, "");
    assert_eq!(book(&rig, 300).1, [0, 1, 2, 8, 9, 10]);
}

fn frames_that_fail_to_start_give_their_cores_back(setup: Setup) {
    let rig = Rig::started_by(two_sockets(setup, "0-15"), &[], serve);
    rig.site.touch("file");
    let log_dir = rig.site.path("file/logs").display().to_string();
    for _ in 0..50 {
        let frame = rig.send(RunFrame { log_dir: log_dir.clone(), ..threadable(&rig, 100) });
        assert_eq!(exit(&rig.done(&frame)), (256, 0));
    }
    assert_eq!(book(&rig, 800).1, Vec::from_iter(0..16));
}

fn a_cpuset_and_a_quota_bound_the_count(setup: Setup) {
    // Both threads of one core, and one each of two more.
    let rig = Rig::started_by(two_sockets(setup, "1-2,9,12"), &[], serve);
    assert_eq!((offered(&rig), book(&rig, 300).1), (300, vec![1, 2, 9, 12]));

    let site = two_sockets(setup, "0-15");
    fs::create_dir_all(site.path("sys/fs/cgroup")).unwrap();
    fs::write(site.path("sys/fs/cgroup/cpu.max"), "250000 100000\n").unwrap();
    let rig = Rig::started_by(site, &[], serve);
    assert_eq!((offered(&rig), book(&rig, 200).1.len()), (200, 4));
}

//! GPUs, against a stand-in for NVIDIA's library.

use std::{fs, process::Command};

use framewarden_proto::{report::RenderHost, rqd::RunFrame};
use tonic::Code;

use crate::rig::*;

crate::cases! {
    Once, Nothing:
        each_frame_has_gpus_of_its_own_across_a_restart,
        a_released_gpu_goes_to_the_next_frame,
        memory_is_reported_for_the_host_and_each_frame,
        the_setting_offers_fewer_gpus_or_shares_them,
        without_a_driver_gpus_are_only_numbered,
        a_lost_gpu_is_withdrawn_until_it_is_back,
        a_drained_and_idle_host_lets_go_of_the_driver,
        a_hung_driver_stalls_nothing;
}

const GIB: i64 = 1024 * MIB;
const LIBRARY: &str = "libnvidia-ml.so.1";
/// NVML's error codes.
const GPU_IS_LOST: &str = "15";
const RESET_REQUIRED: &str = "16";

pub(super) fn site_with_driver(setup: Setup) -> Site {
    let site = Site::new(setup);
    fs::write(site.path("nvml.c"), include_str!("../fixtures/nvml.c")).unwrap();
    let flags = ["-shared", "-fPIC", "-o", LIBRARY, "nvml.c"];
    assert!(Command::new("cc").args(flags).current_dir(site.dir()).status().unwrap().success());
    site
}

pub(super) fn serve(site: &Site, args: &[&str]) -> Command {
    let mut command = site.command(args);
    command.env("LD_LIBRARY_PATH", site.dir());
    command
}

fn start(setup: Setup, flags: &[&str]) -> Rig {
    Rig::started_by(site_with_driver(setup), flags, serve)
}

fn crash_and_restart(rig: &mut Rig) {
    rig.crash();
    rig.agent.start_as(serve(&rig.site, &rig.agent.args()));
    rig.client = rig.agent.client();
}

/// Leaves a frame running, and gives what it was told.
fn book(rig: &Rig, num_gpus: i32) -> (RunFrame, String) {
    let text = "echo $CUE_GPU_CORES $FRAMEWARDEN_GPU_INDICES $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER; sleep 600";
    let frame = rig.send(RunFrame { num_gpus, ..rig.frame(text) });
    let told = wait_for("its variables", || rig.output(&frame).pop());
    (frame, told)
}

fn host(rig: &Rig) -> RenderHost {
    rig.client.host().host.unwrap()
}

fn each_frame_has_gpus_of_its_own_across_a_restart(setup: Setup) {
    let mut rig = start(setup, &[]);
    let boot = wait_for("a boot report", || rig.scheduler.heard().boots.first()?.host.clone());
    assert_eq!((boot.num_gpus, boot.total_gpu_mem, boot.free_gpu_mem), (2, 16 * GIB, 16 * GIB));
    let listed = rig.client.own_host().gpus;
    let listed: Vec<_> = listed.iter().map(|gpu| (gpu.index, &*gpu.name, &*gpu.uuid)).collect();
    assert_eq!(listed, [(0, "Fake 0", "GPU-fake-0"), (2, "Fake 2", "GPU-fake-2")]);

    let (first, told) = book(&rig, 1);
    assert_eq!(told, "0 0 GPU-fake-0");
    crash_and_restart(&mut rig);
    let (second, told) = book(&rig, 1);
    assert_eq!(told, "0 2 GPU-fake-2");
    assert_eq!(rig.client.own_frame(&second).gpu_indices, [2]);
    let third = RunFrame { num_gpus: 1, ..rig.frame("true") };
    assert_eq!(rig.client.launch(&third).unwrap_err().code(), Code::Aborted);
    assert_eq!(book(&rig, 0).1, "");

    rig.killed(&first, "");
    assert_eq!(book(&rig, 1).1, "0 0 GPU-fake-0");
}

fn a_released_gpu_goes_to_the_next_frame(setup: Setup) {
    let rig = start(setup, &[]);
    let (both, told) = book(&rig, 2);
    assert_eq!(told, "0,1 0,2 GPU-fake-0,GPU-fake-2");
    assert_eq!(rig.cli(&["release", &both.frame_id, "--gpus", "1"]).code, Some(0));
    assert_eq!(book(&rig, 1).1, "0 2 GPU-fake-2");
}

fn memory_is_reported_for_the_host_and_each_frame(setup: Setup) {
    let mut rig = start(setup, &[]);
    let ((frame, _), (bystander, _)) = (book(&rig, 2), book(&rig, 0));
    let child = wait_for("the frame's child", || {
        let processes = rig.client.own_frame(&frame).usage?.processes;
        Some(processes.iter().find(|process| process.name == "sleep")?.pid)
    });
    let used = |rig: &Rig, frame| {
        let info = rig.client.status(frame).unwrap();
        (info.used_gpu_memory / MIB, info.max_used_gpu_memory / MIB)
    };
    fs::write(rig.site.path("gpu-0"), format!("{child} 300")).unwrap();
    fs::write(rig.site.path("gpu-2"), format!("{child} 200")).unwrap();
    wait_until("the memory to show", || used(&rig, &frame) == (500, 500));
    assert_eq!(used(&rig, &bystander), (0, 0));
    wait_until("the host to show it", || host(&rig).free_gpu_mem == 16 * GIB - 500 * MIB);

    // Some other program's.
    fs::write(rig.site.path("gpu-0"), "1 4000").unwrap();
    wait_until("the memory to fall", || used(&rig, &frame) == (200, 500));
    crash_and_restart(&mut rig);
    wait_until("the next agent to measure", || used(&rig, &frame) == (200, 500));
    let usage = rig.client.own_frame(&frame).usage.unwrap();
    assert_eq!((usage.gpu_memory_kib, usage.max_gpu_memory_kib), (200 << 10, 500 << 10));
    assert_eq!(rig.killed(&frame, "").frame.unwrap().max_used_gpu_memory, 500 * MIB);
}

fn the_setting_offers_fewer_gpus_or_shares_them(setup: Setup) {
    for (gpus, offered, real) in [("0", 0, 0), ("1", 1, 1)] {
        let host = host(&start(setup, &["--gpus", gpus]));
        assert_eq!((host.num_gpus, host.total_gpu_mem), (offered, real * 8 * GIB));
    }
    let rig = start(setup, &["--gpus", "4"]);
    assert_eq!((host(&rig).num_gpus, host(&rig).total_gpu_mem), (4, 16 * GIB));
    assert_eq!(
        [book(&rig, 3).1, book(&rig, 1).1],
        ["0,1 0,2 GPU-fake-0,GPU-fake-2", "0 2 GPU-fake-2"]
    );
}

fn without_a_driver_gpus_are_only_numbered(setup: Setup) {
    let start = |flags| {
        let site = Site::new(setup);
        // It cannot be loaded, and it hides any real one.
        site.touch(LIBRARY);
        Rig::started_by(site, flags, serve)
    };
    let rig = start(&[]);
    assert_eq!(host(&rig).num_gpus, 0);
    assert!(
        !["NVML", "NVIDIA"].iter().any(|word| rig.agent.log().contains(word)),
        "{}",
        rig.agent.log()
    );

    let rig = start(&["--gpus", "2"]);
    assert_eq!([book(&rig, 1).1, book(&rig, 1).1], ["0 0 0 PCI_BUS_ID", "0 1 1 PCI_BUS_ID"]);
}

fn a_hung_driver_stalls_nothing(setup: Setup) {
    let site = site_with_driver(setup);
    site.touch("hang");
    let mut rig = Rig::started_by(site, &[], serve);
    assert_eq!(exit(&rig.run("true")), (0, 0));
    fs::remove_file(rig.site.path("hang")).unwrap();
    wait_until("a boot report with the GPUs", || {
        rig.scheduler.heard().boots.iter().any(|boot| boot.host.as_ref().unwrap().num_gpus == 2)
    });

    rig.site.touch("hang");
    wait_until("no free memory", || rig.scheduler.next_status().host.unwrap().free_gpu_mem == 0);
    let (frame, told) = book(&rig, 1);
    assert_eq!((&*told, exit(&rig.killed(&frame, ""))), ("0 0 GPU-fake-0", (1, 9)));
    rig.agent.stop(nix::sys::signal::Signal::SIGTERM);
}

fn a_lost_gpu_is_withdrawn_until_it_is_back(setup: Setup) {
    let site = site_with_driver(setup);
    fs::write(site.path("error-0"), GPU_IS_LOST).unwrap();
    let rig = Rig::started_by(site, &[], serve);
    let wait_for_offer = |count: i32| {
        wait_until("a boot report with the GPUs that work", || {
            let boot = rig.scheduler.heard().boots.last().and_then(|boot| boot.host.clone());
            boot.is_some_and(|host| {
                (host.num_gpus, host.total_gpu_mem) == (count, i64::from(count) * 8 * GIB)
            })
        });
    };
    wait_for_offer(1);
    rig.agent.wait_to_say("withdrawing GPU 0: NVML calls it lost");
    assert_has(&rig.cli(&["status"]).out, "withdrawn: NVML calls it lost");
    let (frame, told) = book(&rig, 1);
    assert_eq!(told, "0 2 GPU-fake-2");
    let another = RunFrame { num_gpus: 1, ..rig.frame("true") };
    assert_eq!(rig.client.launch(&another).unwrap_err().code(), Code::Aborted);
    rig.killed(&frame, "");

    fs::remove_file(rig.site.path("error-0")).unwrap();
    wait_for_offer(2);
    fs::write(rig.site.path("error-2"), RESET_REQUIRED).unwrap();
    wait_for_offer(1);
    assert_has(&rig.client.own_host().gpus[1].fault, "needs a reset");
    assert_eq!(book(&rig, 1).1, "0 0 GPU-fake-0");
}

fn a_drained_and_idle_host_lets_go_of_the_driver(setup: Setup) {
    let rig = start(setup, &[]);
    let is_open = || rig.site.path("open").exists();
    let (frame, told) = book(&rig, 1);
    assert_eq!(rig.cli(&["drain", "a new driver"]).code, Some(0));
    rig.scheduler.next_status();
    assert!(is_open());

    rig.killed(&frame, "");
    wait_until("the driver to be let go", || !is_open());
    assert_eq!(rig.cli(&["undrain"]).code, Some(0));
    wait_until("the driver to be opened again", is_open);
    assert_eq!(book(&rig, 1).1, told);
}

//! Blender renders an animation on three agents, while all else is killed.

use std::{fs, process::Child, thread, time::Duration};

use crate::rig::*;

crate::cases! { Once, Programs: no_finished_image_is_rendered_again_whatever_is_killed; }

const FRAMES: usize = 48;
/// Before each frame, Blender notes whether that frame's image is there already, and whole.
const SCENE: &str = "
import bpy, pathlib, time
scene = bpy.context.scene
scene.render.engine, scene.cycles.samples, scene.cycles.use_denoising = 'CYCLES', 1, False
scene.render.resolution_x = scene.render.resolution_y = 32
def note(scene, *_):
    image = pathlib.Path(scene.render.frame_path())
    is_whole = image.exists() and b'IEND' in image.read_bytes()
    with open('begun', 'a') as begun:
        print(scene.frame_current, 'again' if is_whole else 'new', file=begun)
    time.sleep(0.2)
bpy.app.handlers.render_pre.append(note)
";
const JOB: &str = "
command = 'blender -b --factory-startup -t 1 -P scene.py -o $PWD/out/ -s #FRAME_START# -e #FRAME_END# -a'
chunk = 6
output = 'out/#ZFRAME#.png'
";

fn submit(farm: &Farm) -> Child {
    farm.submission(&["shot.toml", "--resume", "--frames", &format!("1-{FRAMES}")]).spawn().unwrap()
}

fn no_finished_image_is_rendered_again_whatever_is_killed(setup: Setup) {
    let seed = std::env::var("FRAMEWARDEN_FAULT_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    let mut farm = Farm::start(setup, &[&["--cores", "1", "--memory", "1G"][..]; 3]);
    fs::write(farm.site.path("scene.py"), SCENE).unwrap();
    fs::write(farm.site.path("shot.toml"), JOB).unwrap();
    let mut victims = ["stub", "agent", "submitter"].repeat(2);
    random.shuffle(&mut victims);

    let (mut submitter, mut begun) = (submit(&farm), 0);
    for victim in victims {
        begun += random.usize(3..=5);
        wait_until("more frames to begin", || farm.site.read("begun").lines().count() >= begun);
        // Anywhere within a frame.
        thread::sleep(Duration::from_millis(random.u64(..300)));
        assert!(submitter.try_wait().unwrap().is_none(), "the job ended before the {victim} died");
        match victim {
            "stub" => {
                farm.crash_stub();
                farm.start_stub(&[]);
            }
            "agent" => {
                let agent = &mut farm.agents[random.usize(..3)];
                agent.stop(Signal::SIGKILL);
                agent.start(&farm.site);
            }
            _ => {
                submitter.kill().unwrap();
                submitter.wait().unwrap();
                submitter = submit(&farm);
            }
        }
    }
    let job = Finished::from(submitter.wait_with_output().unwrap());
    assert_eq!(job.code, Some(0), "{job:?}");
    assert!(!farm.site.read("begun").contains("again"), "{}", farm.site.read("begun"));

    // A decoder that is none of ours reads every image to its end.
    let decode =
        "ffmpeg -v error -xerror -err_detect crccheck+explode -i out/%04d.png -f framecrc -";
    let decoded = Finished::from(farm.site.wrapped(&["sh", "-c", decode], &[]).output().unwrap());
    assert_eq!(
        decoded.out.lines().filter(|line| !line.starts_with('#')).count(),
        FRAMES,
        "{decoded:?}"
    );
    assert_eq!((decoded.code, &*decoded.err), (Some(0), ""));
}

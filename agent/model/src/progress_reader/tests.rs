use proptest::prelude::*;

use super::*;

/// What Blender 3.4.1 and 5.0.1 printed, less the lines about loading. The animations, Eevee's
/// too, are frames 3 and 4. The others are stills, of four tiles and of two view layers.
macro_rules! blender {
    ($name:literal) => {
        [
            include_str!(concat!("../../../../tests/fixtures/progress/blender-3-", $name, ".log")),
            include_str!(concat!("../../../../tests/fixtures/progress/blender-5-", $name, ".log")),
        ]
    };
}

const NONE: [Option<u32>; 0] = [];

fn reader(command: &str, variables: &[(&str, &str)]) -> ProgressReader {
    let variables = variables.iter().map(|(name, value)| ((*name).into(), (*value).into()));
    let patterns = ProgressPattern::DEFAULTS.map(|pattern| pattern.parse().unwrap());
    ProgressReader::new(&patterns, command, &variables.collect())
}

/// Each change of the figure, in whole percent.
fn shown(command: &str, chunk: u32, output: &str) -> Vec<Option<u32>> {
    let mut reader = reader(command, &[("CUE_CHUNK", &chunk.to_string())]);
    let percent = |done| (0..=100).rfind(|percent| f64::from(*percent) / 100.0 <= done).unwrap();
    let lines = output.split_inclusive(['\n', '\r']);
    let mut figures = vec![None];
    figures.extend(lines.map(|line| reader.read(line.as_bytes()).map(percent)));
    figures.dedup();
    figures.split_off(1)
}

#[test]
fn the_defaults_read_what_renderers_print() {
    for (output, done) in [
        ("ALF_PROGRESS 5%\nALF_PROGRESS 12.5%\nsaving\n", Some(0.125)),
        ("R90000    5%\nR90000   45%\n", Some(0.45)),
        ("00:00:09  1290MB         |    45% done - 31 rays/pixel\n", Some(0.45)),
        ("\rRendered 1024 of 4096 pixels (25%)\rRendered 2048 of 4096 pixels (50%)\r", Some(0.5)),
        ("ALF_PROGRESS 50%\r\nALF_PROGRESS 40%\r\n", Some(0.4)),
        ("Sample 0/0\n", None),
        ("the disk is 93% full\n", None),
    ] {
        assert_eq!(reader("render", &[]).read(output.as_bytes()), done, "{output:?}");
    }
    let mut off = ProgressReader::new(&["off".parse().unwrap()], "", &BTreeMap::new());
    assert_eq!(off.read(b"Fra:1 | Sample 1/2\n"), None);
}

#[test]
fn an_animation_is_shown_as_a_whole() {
    for log in blender!("animation") {
        let whole = [0, 1, 50, 51, 100].map(Some);
        assert_eq!(shown("./render.sh", 2, log), whole);
        assert_eq!(shown("blender -b a.blend -s 3 -e 4 -a", 1, log), whole);
        // Blender skips frames 1 and 2 if their images exist.
        let late = [50, 75, 100].map(Some);
        assert_eq!(shown("blender -b a.blend -s '1' -e '4' -a", 4, log), late);
    }
    let [old, new] = blender!("eevee");
    assert_eq!(shown("./render.sh", 2, old), [1, 43, 50, 51, 93, 100].map(Some));
    assert_eq!(shown("./render.sh", 1, new), [1, 41, 50, 51, 91, 100].map(Some));

    let pixels = "\rRendered 2048 of 4096 pixels (50%)\rRendered 4096 of 4096 pixels (100%)\r\n";
    let povray = format!("Rendering frame 1 of 2\n{pixels}Rendering frame 2 of 2\n{pixels}");
    assert_eq!(shown("povray", 1, &povray), [25, 50, 75, 100].map(Some));
}

#[test]
fn an_animation_of_unknown_length_has_no_figure() {
    let [old, new] = blender!("animation");
    for command in ["blender -b a.blend -a", "blender -b a.blend -f 3..4", "blender -f 3,4"] {
        assert_eq!(shown(command, 1, old), NONE, "{command}");
    }
    assert_eq!(shown("blender -b a.blend -a", 1, new), [0, 1, 50, 51, 100].map(Some));
    // Nothing tells this from a still before its second frame.
    assert_eq!(shown("./render.sh", 1, old), [Some(0), Some(3), Some(100), None]);
}

#[test]
fn a_count_that_names_no_frame_is_not_shown_for_a_chunk() {
    for output in [
        "Sample 9/10\n",
        "R90000  100%\nR90000    5%\n",
        "Rendering frame 1 of 1\nALF_PROGRESS 90%\n",
    ] {
        assert_eq!(shown("render", 10, output), NONE, "{output}");
    }
}

#[test]
fn a_script_may_start_blender_for_each_frame() {
    let frame = |n| format!("Rendering animation (frames {n}..{n})\nFra: {n} | Sample 5/10\n");
    assert_eq!(shown("./render.sh", 2, &(frame(7) + &frame(9))), [25, 75].map(Some));
}

#[test]
fn cuebots_last_chunk_is_as_long_as_its_range_allows() {
    for (command, range) in [("./render.sh", "1-10"), ("blender -s 9 -e 10 -a", "1-4,5-10")] {
        let variables = [("CUE_CHUNK", "4"), ("CUE_RANGE", range), ("CUE_IFRAME", "9")];
        assert_eq!(reader(command, &variables).read(b"Fra:9 | Sample 5/10\n"), Some(0.25));
    }
}

#[test]
fn tiles_only_ever_add_up() {
    for log in blender!("tiles") {
        assert_eq!(shown("blender -b a.blend -f 3", 1, log), [0, 25, 50, 75].map(Some));
    }
}

#[test]
fn a_second_pass_leaves_only_whole_frames_to_count() {
    for log in blender!("layers") {
        assert_eq!(shown("./render.sh", 1, log), [Some(0), Some(3), Some(100), None]);
        let two_frames = log.to_owned() + &log.replace("Fra:3", "Fra:4").replace("a: 1", "a: 2");
        assert_eq!(shown("./render.sh", 2, &two_frames), [0, 1, 50, 0, 50].map(Some));
    }
}

proptest! {
    // Each case compiles the patterns.
    #![proptest_config(ProptestConfig { cases: 64, ..crate::seeded() })]

    #[test]
    fn any_output_gives_a_share_or_nothing(
        command in "((-s|-e|-f|-a) -?[0-9]{1,10} ){0,3}",
        chunk in "-?[0-9]{1,2}",
        output in "((Fra:|Rendering frame |animation \\(frames |Sample |R90000 )-?[0-9]{1,10}(%|(/| of |\\.\\.)[0-9]{1,10})?[ \n]){0,12}",
    ) {
        let done = reader(&command, &[("CUE_CHUNK", &chunk)]).read(output.as_bytes());
        prop_assert!(done.is_none_or(|done| (0.0..=1.0).contains(&done)));
    }
}

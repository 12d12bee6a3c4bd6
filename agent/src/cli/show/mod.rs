//! Frames, layers and the host, laid out for people.

mod frame;
mod host;
mod layer;
mod list;
mod parts;

pub(super) use frame::{frame, headline, kill_verdict};
pub(super) use host::{host, locks};
pub(super) use layer::{advice, layer};
pub(super) use list::{frames, housekeeping, jobs};
pub(super) use parts::{
    columns, command_or_name, gpus, io, progress, reason, resources, short_id, state,
    time_since_end, title, waits,
};

#[cfg(test)]
pub(super) mod tests {
    use framewarden_proto::v1::{self, KillResult};
    use proptest::prelude::*;

    use super::*;
    use crate::{cli::json, model::testing::*};

    /// A host and a frame that use every feature, with `text` in every field that takes any.
    pub(in crate::cli) fn samples(text: &str) -> (v1::Host, v1::Frame) {
        let text = || text.to_owned();
        let gpu = v1::Gpu {
            index: 1,
            name: text(),
            uuid: text(),
            total_memory_kib: 16 << 20,
            free_memory_kib: 13 << 20,
            fault: String::new(),
        };
        let pressure = Some(v1::Pressure { scope: text(), ..Default::default() });
        let host = v1::Host {
            name: text(),
            version: text(),
            containment: text(),
            containment_caveat: text(),
            holds: vec![v1::Hold {
                kind: v1::HoldKind::DesktopInUse.into(),
                reason: text(),
                is_fault: false,
            }],
            pressure: pressure.clone(),
            gpus: vec![gpu],
            ..Default::default()
        };
        let process =
            v1::Process { name: text(), command: text(), state: text(), ..Default::default() };
        let neighbours = vec![v1::Neighbour { name: text(), ..Default::default() }];
        let frame = v1::Frame {
            attempt_id: text(),
            frame_id: text(),
            job_name: text(),
            frame_name: text(),
            user_name: text(),
            command: text(),
            log_path: text(),
            labels: [(text(), text()), ("frames".into(), text())].into(),
            gpus: 1,
            cpus: vec![0, 1, 8, 9],
            gpu_indices: vec![1],
            usage: Some(v1::Usage {
                processes: vec![process.clone()],
                history_kib: vec![0, 1, u64::MAX],
                max_gpu_memory_kib: 3 << 20,
                ..Default::default()
            }),
            cause: Some(v1::Cause { by: text(), evidence: text(), ..Default::default() }),
            outcome: Some(v1::Outcome {
                leftovers: vec![process],
                log_error: text(),
                exit_rule: text(),
                scene: Some(v1::Scene { host: pressure, neighbours }),
                ..Default::default()
            }),
            ..Default::default()
        };
        (host, frame)
    }

    #[test]
    fn gpus_pins_rules_and_holds_are_shown_to_people_and_scripts() {
        let (machine, attempt) = samples("x");
        let attempt = v1::Frame { cause: None, ..attempt };
        let shown = [host(&machine), frame(&attempt), frames(&[("", &attempt)], true, false)];
        let shown = shown.join(" ").split_whitespace().collect::<Vec<_>>().join(" ");
        for part in [
            "GPU 1: x, 13 GiB of 16 GiB free",
            "On hold x",
            "(rule:x)",
            "Pinned to 0-1,8-9 GPU indices 1 GPU memory 3 GiB at its peak",
            "CAUSE CHUNK GPUS",
            "rule:x x 1 (#1, 3 GiB)",
        ] {
            assert!(shown.contains(part), "no {part:?} in {shown}");
        }

        let machine = json::host(&machine);
        let attempt = json::frame(&attempt);
        assert_eq!(machine["gpus"][0]["free_memory_kib"], 13 << 20);
        assert_eq!(machine["holds"][0]["kind"], "desktop_in_use");
        let facts = ["cpus", "gpu_indices", "max_gpu_memory_kib", "exit_rule"];
        assert_eq!(
            facts.map(|key| attempt[key].to_string()),
            ["[0,1,8,9]", "[1]", "3145728", r#""x""#]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, ..seeded() })]

        #[test]
        fn no_field_can_drive_the_terminal(text in hostile_text()) {
            let (machine, attempt) = samples(&text);
            let list = [v1::Frame { cause: None, ..attempt.clone() }];
            for shown in [
                host(&machine),
                locks(&machine),
                frame(&attempt),
                frames(&[(&text, &list[0])], true, true),
                housekeeping(&list),
                layer(&v1::LayerUsage { job_name: text.clone(), failures: [(text.clone(), 1)].into(), ..<_>::default() }),
                kill_verdict(KillResult::Killed, list.first()),
            ] {
                prop_assert!(is_harmless(&shown, "\n"), "{shown:?}");
            }
        }
    }
}

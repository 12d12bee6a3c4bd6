//! CPUs from sysfs, within a process's affinity and its cgroups' quota.

use std::{collections::BTreeSet, path::Path};

use super::Cpu;
use crate::{cgroup::OwnCgroups, kernel_file::KernelFile};

/// Empty if the kernel does not say.
pub(super) fn usable_cpus(anchor: Option<u32>) -> Vec<Cpu> {
    // A cpuset shows in the affinity. Trees inherit ours, and then join the anchor's cpuset.
    let limits = [affinity("self"), anchor.and_then(affinity), system_list("cpu/online")];
    let narrow = |wide: BTreeSet<u32>, limit: BTreeSet<u32>| {
        if wide.is_disjoint(&limit) { limit } else { &wide & &limit }
    };
    let usable = limits.into_iter().flatten().reduce(narrow).unwrap_or_default();

    let nodes = system_list("node/online").into_iter().flatten();
    let nodes: Vec<_> = nodes
        .filter_map(|node| Some((node, system_list(&format!("node/node{node}/cpulist"))?)))
        .collect();
    let describe = |id| {
        // Not `core_id`, which repeats between sockets, dies and clusters.
        let siblings = system_list(&format!("cpu/cpu{id}/topology/thread_siblings_list"));
        let core = siblings.and_then(|siblings| siblings.first().copied()).unwrap_or(id);
        let node = nodes.iter().find(|(_, cpus)| cpus.contains(&id)).map_or(0, |(node, _)| *node);
        Cpu { id, core, node }
    };
    usable.into_iter().map(describe).collect()
}

/// Linux has no processor groups.
pub(super) fn group_size() -> Option<u32> {
    None
}

/// The tightest limit on the trees' CPU time, in whole CPUs.
pub(super) fn quota(anchor: Option<u32>) -> Option<usize> {
    let cgroups = OwnCgroups::of(anchor).all;
    cgroups.iter().flat_map(|cgroup| cgroup.ancestors()).filter_map(quota_of).min()
}

/// No limit is `max` on v2 and -1 on v1, and neither parses.
fn quota_of(cgroup: &Path) -> Option<usize> {
    let files = ["cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"];
    let files = files.map(|name| KernelFile::read(cgroup.join(name)));
    let mut numbers = files.iter().flatten().flat_map(KernelFile::words).map(str::parse::<usize>);
    numbers.next()?.ok()?.checked_div(numbers.next()?.ok()?)
}

fn affinity(process: impl std::fmt::Display) -> Option<BTreeSet<u32>> {
    parse_list(KernelFile::read(format!("/proc/{process}/status"))?.word("Cpus_allowed_list")?)
}

fn system_list(file: &str) -> Option<BTreeSet<u32>> {
    parse_list(KernelFile::read(Path::new("/sys/devices/system").join(file))?.words().next()?)
}

/// As in `0-3,8`.
fn parse_list(text: &str) -> Option<BTreeSet<u32>> {
    // Sixteen bits are more than any kernel uses, and bound what a range can expand to.
    let number = |text: &str| text.parse::<u16>().ok().map(u32::from);
    let mut list = BTreeSet::new();
    for part in text.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        list.extend(number(first)?..=number(last)?);
    }
    Some(list)
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_quota_is_read_from_either_version() {
        let quota = |files: &[(&str, &str)]| {
            let cgroup = tempfile::tempdir().unwrap();
            for (name, text) in files {
                std::fs::write(cgroup.path().join(name), text).unwrap();
            }
            quota_of(cgroup.path())
        };
        let v2 = |text| quota(&[("cpu.max", text)]);
        let v1 = |text| quota(&[("cpu.cfs_quota_us", text), ("cpu.cfs_period_us", "50000\n")]);
        assert_eq!(["250000 100000\n", "max 100000\n", "1 0"].map(v2), [Some(2), None, None]);
        assert_eq!(["200000\n", "-1\n"].map(v1), [Some(4), None]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..<_>::default() })]

        #[test]
        fn a_list_is_the_union_of_its_ranges(ranges in vec((0..500_u32, 0..4_u32), 1..8)) {
            let write = |&(first, more): &(u32, u32)| match more {
                0 => first.to_string(),
                _ => format!("{first}-{}", first + more),
            };
            let text = ranges.iter().map(write).collect::<Vec<_>>().join(",");
            let all = ranges.iter().flat_map(|&(first, more)| first..=first + more).collect();
            prop_assert_eq!(parse_list(&text), Some(all));
        }

        #[test]
        fn no_text_gives_an_endless_list(text in "[-,0-9é]{0,24}") {
            prop_assert!(parse_list(&text).unwrap_or_default().len() <= 1 << 16);
        }
    }
}

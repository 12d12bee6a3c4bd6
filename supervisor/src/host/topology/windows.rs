use windows_registry::LOCAL_MACHINE;

use super::Cpu;
use crate::win32::processors;

pub(super) fn usable_cpus(_anchor: Option<u32>) -> Vec<Cpu> {
    let mut cpus = describe(processors::cores(), &processors::nodes());
    if let Some(mask) = processors::own_affinity() {
        cpus.retain(|cpu| mask.checked_shr(cpu.id).is_some_and(|bit| bit & 1 == 1));
    }
    cpus
}

/// Before Windows 11 a program runs in one processor group unless it asks for more. So each group's
/// part of a NUMA node counts as a node, and a tree that fits in one group gets one.
fn describe(cores: Vec<Vec<u32>>, nodes: &[Vec<u32>]) -> Vec<Cpu> {
    let node_of = |id: u32| {
        let numa =
            (0..).zip(nodes).find(|(_, cpus)| cpus.contains(&id)).map_or(0, |(node, _)| node);
        (id / processors::GROUP_SIZE) << 16 | numa
    };
    let cpus = (0..).zip(cores).flat_map(|(core, ids)| ids.into_iter().map(move |id| (id, core)));
    cpus.map(|(id, core)| Cpu { id, core, node: node_of(id) }).collect()
}

/// From Windows 11 and Server 2022, a process's threads move between groups.
pub(super) fn group_size() -> Option<u32> {
    const SERVER_2022: u32 = 20348;
    let key = LOCAL_MACHINE.open(r"SOFTWARE\Microsoft\Windows NT\CurrentVersion").ok()?;
    let build: u32 = key.get_string("CurrentBuildNumber").ok()?.parse().ok()?;
    (build < SERVER_2022 && processors::has_several_groups()).then_some(processors::GROUP_SIZE)
}

pub(super) fn quota(_anchor: Option<u32>) -> Option<usize> {
    None
}

#[cfg(test)]
mod tests {
    use crate::{host::topology::Topology, win32::processors};

    #[test]
    fn trees_on_one_large_node_keep_to_one_processor_group_each() {
        // 96 cores in three groups of 32.
        let cores = (0..96).map(|core| vec![core * 2, core * 2 + 1]).collect();
        let topology = Topology::new(&super::describe(cores, &[(0..192).collect()]), None);
        let mut taken = Vec::new();
        let groups = [20, 20, 20, 24].map(|count| {
            let cpus = topology.choose(count, |cpu| taken.contains(&cpu)).unwrap().concat();
            taken.extend(&cpus);
            processors::masks(&cpus).len()
        });
        assert_eq!(groups, [1, 1, 1, 2]);
    }

    #[test]
    fn trees_that_are_not_pinned_fill_unequal_groups_evenly() {
        // 48 cores, in groups of 32 and 16.
        let cores = (0..48).map(|core| vec![core * 2, core * 2 + 1]).collect();
        let mut topology = Topology::new(&super::describe(cores, &[]), None);
        assert_eq!(topology.choose_group(1.0, Vec::new), [0; 0]);
        topology.group_size = Some(processors::GROUP_SIZE);
        let mut booked = Vec::new();
        let groups = [20.0, 8.0, 4.0, 4.0, 8.0, 4.0].map(|cores| {
            let cpus = topology.choose_group(cores, || booked.clone());
            booked.push((cpus[0], cores));
            (cpus[0], cpus.len())
        });
        let [large, small] = [(0, 64), (64, 32)];
        assert_eq!(groups, [large, small, large, small, large, small]);
        assert_eq!(topology.choose_group(33.0, Vec::new), [0; 0]);
    }

    #[test]
    fn every_usable_processor_is_found() {
        let found = super::usable_cpus(None).len();
        assert!(found >= std::thread::available_parallelism().unwrap().get(), "{found}");
    }
}

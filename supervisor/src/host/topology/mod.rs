//! The cores that this process may use.

#[cfg_attr(unix, path = "linux.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;

use std::{cmp::Reverse, collections::BTreeMap, thread};

#[derive(Clone, Debug)]
struct Core {
    cpus: Vec<u32>,
    node: u32,
}

/// The one model by which cores are both counted and handed out.
#[derive(Clone, Debug)]
pub struct Topology {
    /// Never empty, and in the order in which they are handed out.
    cores: Vec<Core>,
    capacity: usize,
    /// How many numbers of CPUs make a processor group, where a process keeps to one of several.
    group_size: Option<u32>,
}

impl Topology {
    /// What trees can run on. `anchor` is as in [`Options`](crate::Options).
    pub fn read(anchor: Option<u32>) -> Self {
        let mut cpus = os::usable_cpus(anchor);
        if cpus.is_empty() {
            let count = thread::available_parallelism().map_or(1, usize::from);
            cpus.extend((0..).take(count).map(|id| Cpu { id, core: id, node: 0 }));
        }
        let mut topology = Self::new(&cpus, os::quota(anchor));
        topology.group_size = os::group_size();
        // Containers that each have a quota of one machine must not all crowd onto its first cores.
        let count = topology.cores.len();
        if topology.capacity < count {
            topology.cores.rotate_left(fastrand::usize(..count));
        }
        topology
    }

    fn new(cpus: &[Cpu], quota: Option<usize>) -> Self {
        let mut cores = BTreeMap::new();
        for &Cpu { id, core, node } in cpus {
            cores.entry(core).or_insert(Core { cpus: Vec::new(), node }).cpus.push(id);
        }
        let capacity = cores.len().min(quota.unwrap_or(usize::MAX)).max(1);
        Self { cores: cores.into_values().collect(), capacity, group_size: None }
    }

    /// The physical cores with a usable thread, or as many as a CPU quota can keep busy.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// The mean, which on a hybrid CPU is no whole number.
    pub fn threads_per_core(&self) -> f64 {
        let threads: usize = self.cores.iter().map(|core| core.cpus.len()).sum();
        threads as f64 / self.cores.len() as f64
    }

    /// The logical CPUs of each of `count` whole cores, in as few NUMA nodes as can be. `None` if
    /// too few cores have no CPU that `is_taken`.
    pub fn choose(&self, count: usize, is_taken: impl Fn(u32) -> bool) -> Option<Vec<Vec<u32>>> {
        let mut nodes: Vec<(u32, Vec<&Core>)> = Vec::new();
        for core in self.cores.iter().filter(|core| !core.cpus.iter().copied().any(&is_taken)) {
            match nodes.iter_mut().find(|(node, _)| *node == core.node) {
                Some((_, free)) => free.push(core),
                None => nodes.push((core.node, vec![core])),
            }
        }
        let mut chosen = Vec::new();
        while chosen.len() < count {
            let wanted = count - chosen.len();
            // The node that gives most, and of those the fullest, which keeps room for large trees.
            let sizes = nodes.iter().map(|(_, free)| free.len()).enumerate();
            let (best, _) = sizes.min_by_key(|&(_, free)| (Reverse(free.min(wanted)), free))?;
            let (_, free) = nodes.remove(best);
            chosen.extend(free.into_iter().take(wanted).map(|core| core.cpus.clone()));
        }
        Some(chosen)
    }

    /// The logical CPUs of the processor group that has the least booked for its size, for a tree
    /// that is not pinned. Empty if a process can use every group, or if no group has `cores`.
    /// Each of `booked` is one of a group's CPUs, and so many cores in that group.
    pub fn choose_group(&self, cores: f64, booked: impl FnOnce() -> Vec<(u32, f64)>) -> Vec<u32> {
        let Some(size) = self.group_size else { return Vec::new() };
        let booked = booked();
        let mut groups = BTreeMap::<u32, Vec<&Core>>::new();
        for core in &self.cores {
            let group = core.cpus.first().map_or(0, |cpu| cpu / size);
            groups.entry(group).or_default().push(core);
        }
        let fitting = groups.into_iter().filter(|(_, own)| own.len() as f64 >= cores);
        let shares = fitting.map(|(group, own)| {
            let in_group = booked.iter().filter(|(cpu, _)| cpu / size == group);
            (in_group.fold(cores, |sum, (_, more)| sum + more) / own.len() as f64, own)
        });
        let emptiest = shares.min_by(|(a, _), (b, _)| a.total_cmp(b));
        emptiest.into_iter().flat_map(|(_, own)| own).flat_map(|core| core.cpus.clone()).collect()
    }
}

/// A logical CPU, as the operating system describes it.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Cpu {
    /// As in [`Limits::cpus`](crate::Limits::cpus).
    id: u32,
    /// The same for the threads of one physical core, and for no others on the machine.
    core: u32,
    node: u32,
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    /// One `(threads, node)` for each core. Core 3 has the CPUs 3, 103 and so on.
    fn machine(cores: &[(u32, u32)], quota: Option<usize>) -> Topology {
        let cpus = (0..).zip(cores).flat_map(|(core, &(threads, node))| {
            (0..threads).map(move |thread| Cpu { id: core + 100 * thread, core, node })
        });
        Topology::new(&cpus.collect::<Vec<_>>(), quota)
    }

    #[test]
    fn a_quota_only_lowers_the_count_and_never_to_nothing() {
        let capacity = |quota| machine(&[(2, 0); 4], quota).capacity();
        assert_eq!([None, Some(8), Some(3), Some(0)].map(capacity), [4, 4, 3, 1]);
    }

    #[test]
    fn a_small_tree_goes_to_the_fuller_node_and_shares_no_core() {
        let topology = machine(&[(2, 0), (2, 0), (2, 0), (2, 1), (2, 1), (1, 1)], None);
        assert_eq!(topology.choose(2, |cpu| cpu == 103), Some(vec![vec![4, 104], vec![5]]));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..<_>::default() })]

        #[test]
        fn every_counted_core_can_be_had_once_and_in_the_fewest_nodes(
            cores in vec((1..=4_u32, 0..4_u32), 1..40),
            counts in vec(1..12_usize, 1..20),
        ) {
            let (topology, mut taken) = (machine(&cores, None), BTreeSet::new());
            let mut left = topology.capacity();
            for count in counts {
                let mut free = [0; 4];
                for (core, (_, node)) in (0..).zip(&cores) {
                    free[*node as usize] += usize::from(!taken.contains(&core));
                }
                let chosen = topology.choose(count, |cpu| taken.contains(&cpu));
                prop_assert_eq!(chosen.as_ref().map(Vec::len), (count <= left).then_some(count));
                let Some(chosen) = chosen else { continue };
                left -= count;

                let mut nodes = BTreeSet::new();
                for cpus in chosen {
                    let (threads, node) = cores[cpus[0] as usize];
                    prop_assert_eq!(cpus.len(), threads as usize);
                    prop_assert!(cpus.into_iter().all(|cpu| taken.insert(cpu)));
                    nodes.insert(node);
                }
                free.sort_by_key(|free| Reverse(*free));
                prop_assert!(free[..nodes.len() - 1].iter().sum::<usize>() < count);
            }
        }
    }
}

//! The machine's processors. A logical one is numbered 64 times its group, plus its bit.

use std::{collections::BTreeMap, ptr};

use windows_sys::Win32::System::{
    SystemInformation::{
        GetLogicalProcessorInformationEx, RelationNumaNode, RelationProcessorCore,
    },
    Threading::{
        ALL_PROCESSOR_GROUPS, GetActiveProcessorCount, GetActiveProcessorGroupCount,
        GetCurrentProcess, GetProcessAffinityMask,
    },
};

/// The most logical processors that a group has.
pub(crate) const GROUP_SIZE: u32 = 64;

/// `cpus` as a mask for each group that has any of them.
pub(crate) fn masks(cpus: &[u32]) -> BTreeMap<u16, usize> {
    let mut masks = BTreeMap::new();
    for cpu in cpus {
        let group = (cpu / GROUP_SIZE).try_into().unwrap_or(u16::MAX);
        *masks.entry(group).or_default() |= 1 << (cpu % GROUP_SIZE);
    }
    masks
}

/// The logical processors of every group.
pub(crate) fn count() -> u32 {
    // SAFETY: it takes a number.
    unsafe { GetActiveProcessorCount(ALL_PROCESSOR_GROUPS) }
}

pub(crate) fn group_count() -> u16 {
    // SAFETY: the call takes no arguments.
    unsafe { GetActiveProcessorGroupCount() }
}

pub(crate) fn has_several_groups() -> bool {
    group_count() > 1
}

/// The logical processors of each core.
pub(crate) fn cores() -> Vec<Vec<u32>> {
    sets(RelationProcessorCore)
}

/// Those of each NUMA node.
pub(crate) fn nodes() -> Vec<Vec<u32>> {
    sets(RelationNumaNode)
}

/// Those that this process may use. `None` with several groups, where a mask says too little.
pub(crate) fn own_affinity() -> Option<usize> {
    let (mut own, mut machine) = (0, 0);
    // SAFETY: the handle is a constant, and both results are there to be written.
    let is_known =
        unsafe { GetProcessAffinityMask(GetCurrentProcess(), &raw mut own, &raw mut machine) } != 0;
    (is_known && !has_several_groups()).then_some(own)
}

fn sets(relation: i32) -> Vec<Vec<u32>> {
    let mut length = 0;
    // SAFETY: with no buffer, it only says how long one must be.
    unsafe { GetLogicalProcessorInformationEx(relation, ptr::null_mut(), &raw mut length) };
    let mut words = super::buffer(length);
    // SAFETY: `words` is that long. If the call fails, it stays zero and lists nothing.
    unsafe {
        GetLogicalProcessorInformationEx(relation, words.as_mut_ptr().cast(), &raw mut length)
    };

    // Both kinds of record have their size in the first word, and masks and groups from the fifth.
    let (mut rest, mut sets) = (&words[..], Vec::new());
    while let Some((record, later)) =
        rest.first().and_then(|head| rest.split_at_checked((head >> 32) as usize / 8))
        && let Some(masks) = record.get(4..)
    {
        let bits = |&[mask, group]: &[u64; 2]| {
            (0..64)
                .filter(move |bit| mask >> bit & 1 == 1)
                .map(move |bit| (group & 0xffff) as u32 * GROUP_SIZE + bit)
        };
        sets.push(masks.as_chunks().0.iter().flat_map(bits).collect());
        rest = later;
    }
    sets
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_processor_past_the_64th_is_a_bit_of_a_later_group() {
        assert_eq!(masks(&[1, 63, 64, 65, 193]), [(0, 1 << 63 | 2), (1, 3), (3, 2)].into());
        assert_eq!(masks(&[]), [].into());
    }
}

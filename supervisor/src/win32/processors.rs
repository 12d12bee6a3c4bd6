//! The machine's processors. A logical one is numbered 64 times its group, plus its bit.

use std::ptr;

use windows_sys::Win32::System::{
    SystemInformation::{
        GetLogicalProcessorInformationEx, RelationNumaNode, RelationProcessorCore,
    },
    Threading::{GetActiveProcessorGroupCount, GetCurrentProcess, GetProcessAffinityMask},
};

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
    let is_known = unsafe {
        GetActiveProcessorGroupCount() == 1
            && GetProcessAffinityMask(GetCurrentProcess(), &raw mut own, &raw mut machine) != 0
    };
    is_known.then_some(own)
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
                .map(move |bit| (group & 0xffff) as u32 * 64 + bit)
        };
        sets.push(masks.as_chunks().0.iter().flat_map(bits).collect());
        rest = later;
    }
    sets
}

pub(super) const CASES: &[crate::Case] = &[];

//! For the tests of the agent's crates.

use proptest::{prelude::*, sample::select, test_runner::RngSeed};

/// Every run of a property test tries the same cases.
pub fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() }
}

/// Written out apart from [`is_hazard`], so that a slip in that one shows.
const ATTACKS: [&str; 16] = [
    "\x1b[2J",
    "\x1b]0;title\x07",
    "\x1b]52;c;aGk=\x1b\\",
    "\u{9b}2J",
    "\u{9d}8;;file:\u{9c}",
    "\u{90}\u{85}",
    "\x08\x7f\0\x0e",
    "\r",
    "\r\n",
    "\u{202a}\u{202b}\u{202c}",
    "\u{202d}\u{202e}",
    "\u{2066}\u{2067}",
    "\u{2068}\u{2069}",
    "\u{200e}\u{200f}\u{61c}",
    "\u{2028}\u{2029}",
    "\n\t",
];

pub fn hostile_text() -> impl Strategy<Value = String> {
    let piece =
        prop_oneof![select(&ATTACKS[..]).prop_map(String::from), any::<char>().prop_map_into()];
    prop::collection::vec(piece, 0..12).prop_map(|pieces| pieces.concat())
}

/// Whether the only hazards in `text` are among `allowed`.
pub fn is_harmless(text: &str, allowed: &str) -> bool {
    let is_attack = |c: char| !c.is_ascii_graphic() && ATTACKS.iter().any(|a| a.contains(c));
    text.chars().all(|c| allowed.contains(c) || !(c.is_control() || is_attack(c)))
}

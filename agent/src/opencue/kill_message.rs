//! The texts in which Cuebot gives its reason for a kill.

use framewarden_supervisor::KillCause;

/// Compared whole, because a user's kill quotes text that the user chose. A cause's current
/// text comes before any older one.
const EXACT: [(&str, KillCause); 9] = [
    ("This frame is using more memory than it had reserved.", KillCause::FrameOverboard),
    ("This frame is using way more than it had reserved.", KillCause::FrameOverboard),
    ("Frame killed by host under OOM pressure", KillCause::HostUnderOom),
    ("Frame killed by host under Oom pressure", KillCause::HostUnderOom),
    ("Frame timed out", KillCause::FrameTimedOut),
    ("Frame LLU timed out", KillCause::FrameLluTimedOut),
    ("Frame failed to be verified on the database", KillCause::FrameVerificationFailure),
    ("An accounting error occured when booking this frame.", KillCause::BookingWithdrawn),
    ("Compensation: RQD launch failed after DB commit", KillCause::BookingWithdrawn),
];

const WITHDRAWN_PREFIXES: [&str; 2] = ["kill-before-release: ", "kill-before-reset: "];

pub(super) fn cause_of(message: &str) -> KillCause {
    if WITHDRAWN_PREFIXES.iter().any(|prefix| message.starts_with(prefix)) {
        return KillCause::BookingWithdrawn;
    }
    let known = EXACT.iter().find(|(text, _)| *text == message);
    known.map_or(KillCause::UserRequest, |(_, cause)| *cause)
}

/// What Cuebot would say, where it has words for the cause.
pub(crate) fn for_cause(cause: KillCause) -> Option<&'static str> {
    EXACT.iter().find(|(_, known)| *known == cause).map(|(text, _)| *text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_cannot_choose_a_cause_by_quoting_it() {
        let texts = EXACT.iter().map(|(text, _)| *text).chain(WITHDRAWN_PREFIXES);
        for text in texts {
            let quoted = format!("User: a, Pid: 1, Hostname: b, Reason: \n{text}");
            assert_eq!(cause_of(&quoted), KillCause::UserRequest);
        }
        assert_eq!(cause_of("Frame timed out, I think"), KillCause::UserRequest);
        assert_eq!(cause_of(""), KillCause::UserRequest);
    }
}
